// One call of the notation as the user wrote it: its arguments, and its errors with their place.
#pragma once

#include <einloom/error.h>
#include <einloom/notation.h>

#include "ops/builder.h"
#include "ops/notation/lower.h"

namespace einloom::lowering {

class Request {
 public:
  Request(std::string_view operation, const Pattern& pattern, detail::Arguments arguments)
      : operation_(operation), pattern_(pattern), arguments_(arguments) {}

  const notation::OperationInfo& operation() const { return notation::operation_named(operation_); }

  /// False for `vmap` and the shape queries.
  bool has_plain_lowering() const;

  /// Appends to `key` everything but the place of the call that decides its nodes.
  void identify(std::string& key) const;

  notation::Solution solve() const;
  std::vector<notation::Size> solve_axes() const;
  /// The options among the arguments. Throws if a shift does not fit `solution`.
  Settings settings(const notation::Solution& solution) const;
  void expect_outputs(const notation::Solution& solution, std::size_t count) const;

  /// The tensors and numbers, with each factory called on its shape in `solution`. At least one
  /// is a tensor.
  std::vector<Operand> operands(const notation::Solution& solution) const;

  /// Opens this call in the trace of `operands`. `more` is whatever else decides its results.
  Call open(const std::vector<Operand>& operands, const Fingerprint& more = Fingerprint()) const;

  /// Throws a semantic error that quotes the expression.
  [[noreturn]] void reject(const std::string& message) const;

 private:
  notation::Call to_call() const;
  void check_arguments() const;
  const Type& checked_type(const Tensor& operand) const;
  std::string located(std::string_view message) const;
  template <class Action>
  auto locating(const Action& action) const;

  std::string_view operation_;
  const Pattern& pattern_;
  detail::Arguments arguments_;
};

}  // namespace einloom::lowering

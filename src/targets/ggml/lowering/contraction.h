// Ops that combine the elements along an axis. Contracts are those of ir/op.h.
#pragma once

#include "ir/op.h"
#include "targets/ggml/value.h"

namespace einloom::ggml_target {

struct MatmulOptions {
  /// Rounds no operand, even where the dialect would allow it.
  bool exact = false;
};

/// `a[batch... m k]` and `b[batch... n k]` give `[batch... m n]`.
Value matmul(const Value& a, const Value& b, MatmulOptions options = {});

// `x[... n]` gives `[... 1]`.

Value sum_of_rows(const Value& x);
Value largest_of_rows(const Value& x);

Value reduce(const Value& x, const ir::Reduction& reduction, DType dtype);
/// The axes keep size 1.
Value mean(const Value& x, const std::vector<int>& axes);

}  // namespace einloom::ggml_target

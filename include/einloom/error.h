// The exceptions that einloom throws.
#pragma once

#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace einloom {

/// A mistake in a program or its input. The message says where, with which values, and what to try.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An expression that is malformed, or that does not fit its operands.
class NotationError : public Error {
 public:
  /// Which of the notation's checks failed.
  enum class Kind { syntax, rank, size, semantic };

  /// An error whose `what()` is `message`.
  NotationError(Kind kind, const std::string& message) : Error(message), kind_(kind) {}

  /// Which check failed.
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

/// A fault in einloom itself. Please report it.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace einloom
#pragma GCC visibility pop

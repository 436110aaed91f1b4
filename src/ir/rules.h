// The type rule of every op.
#pragma once

#include <einloom/error.h>

#include <span>
#include <vector>

#include "ir/op.h"

namespace einloom::ir {

/// Inputs or attributes that break an op's rule. The tracer adds the user's file and line.
class RuleViolation : public Error {
 public:
  using Error::Error;
};

/// Throws `RuleViolation`.
std::vector<Type> result_types(Op op, std::span<const Type* const> inputs,
                               const Attributes& attributes);

}  // namespace einloom::ir

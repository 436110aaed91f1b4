// The operations that take an expression, and the family of each.
#pragma once

#include "notation/call.h"

namespace einloom::notation {

enum class Operation {
  id,
  add,
  multiply,
  maximum,
  minimum,
  logaddexp,
  logical_and,
  logical_or,
  subtract,
  divide,
  true_divide,
  floor_divide,
  less,
  less_equal,
  greater,
  greater_equal,
  equal,
  not_equal,
  where,
  sum,
  mean,
  var,
  stddev,
  prod,
  count_nonzero,
  any,
  all,
  max,
  min,
  logsumexp,
  dot,
  einsum,
  get_at,
  set_at,
  add_at,
  subtract_at,
  flip,
  roll,
  softmax,
  log_softmax,
  layer_norm,
  rms_norm,
  sort,
  argsort,
  argmax,
  argmin,
  cross_entropy,
  vmap,
  solve_shapes,
  matches,
  solve_axes,
};

struct OperationInfo {
  Operation operation;
  std::string_view name;
  Signature signature;
};

/// Throws an `Error` that lists the operations if none is called `name`.
const OperationInfo& operation_named(std::string_view name);

}  // namespace einloom::notation

// The functions that elementwise nodes apply.
#pragma once

#include <string_view>

namespace einloom::ir {

enum class Scalar {
  negate,
  abs,
  relu,
  floor,
  exp,
  expm1,
  log,
  log1p,
  sqrt,
  rsqrt,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  silu,
  gelu_erf,
  gelu_tanh,
  add,
  subtract,
  multiply,
  floor_divide,
  maximum,
  minimum,
  divide,
  remainder,
  power,
  atan2,
  less,
  less_equal,
  equal,
  not_equal,
  logical_and,
  logical_or,
  logical_not,
  select,
};

/// The types that a function takes and gives. A number is f32 or i32; arithmetic is never done
/// in half precision.
enum class Signature {
  float_to_same,
  number_to_same,
  number_to_bool,
  bool_to_bool,
  choice,  // a bool, then two of one type among f32, i32 and bool
};

/// Whether a function of floats jumps where its operand, or the quotient of two, is a whole number.
/// The operands' last digits then decide the result.
enum class Jumps {
  never,
  between_slopes,
  only,  // it is flat in between, and has no gradient
};

struct ScalarInfo {
  Scalar scalar;
  std::string_view name;
  int arity;
  Signature signature;
  Jumps jumps = Jumps::never;
};

const ScalarInfo& info(Scalar scalar);

}  // namespace einloom::ir

#include "ir/scalar.h"

#include <iterator>

namespace einloom::ir {
namespace {

using enum Signature;

constexpr ScalarInfo scalars[] = {
    {Scalar::negate, "negate", 1, number_to_same},
    {Scalar::abs, "abs", 1, number_to_same},
    {Scalar::relu, "relu", 1, float_to_same},
    {Scalar::floor, "floor", 1, float_to_same, Jumps::only},
    {Scalar::exp, "exp", 1, float_to_same},
    {Scalar::expm1, "expm1", 1, float_to_same},
    {Scalar::log, "log", 1, float_to_same},
    {Scalar::log1p, "log1p", 1, float_to_same},
    {Scalar::sqrt, "sqrt", 1, float_to_same},
    {Scalar::rsqrt, "rsqrt", 1, float_to_same},
    {Scalar::sin, "sin", 1, float_to_same},
    {Scalar::cos, "cos", 1, float_to_same},
    {Scalar::tanh, "tanh", 1, float_to_same},
    {Scalar::erf, "erf", 1, float_to_same},
    {Scalar::sigmoid, "sigmoid", 1, float_to_same},
    {Scalar::silu, "silu", 1, float_to_same},
    {Scalar::gelu_erf, "gelu_erf", 1, float_to_same},
    {Scalar::gelu_tanh, "gelu_tanh", 1, float_to_same},
    {Scalar::add, "add", 2, number_to_same},
    {Scalar::subtract, "subtract", 2, number_to_same},
    {Scalar::multiply, "multiply", 2, number_to_same},
    {Scalar::floor_divide, "floor_divide", 2, number_to_same, Jumps::only},
    {Scalar::maximum, "maximum", 2, number_to_same},
    {Scalar::minimum, "minimum", 2, number_to_same},
    {Scalar::divide, "divide", 2, float_to_same},
    {Scalar::remainder, "remainder", 2, float_to_same, Jumps::between_slopes},
    {Scalar::power, "power", 2, float_to_same},
    {Scalar::atan2, "atan2", 2, float_to_same},
    {Scalar::less, "less", 2, number_to_bool},
    {Scalar::less_equal, "less_equal", 2, number_to_bool},
    {Scalar::equal, "equal", 2, number_to_bool},
    {Scalar::not_equal, "not_equal", 2, number_to_bool},
    {Scalar::logical_and, "logical_and", 2, bool_to_bool},
    {Scalar::logical_or, "logical_or", 2, bool_to_bool},
    {Scalar::logical_not, "logical_not", 1, bool_to_bool},
    {Scalar::select, "select", 3, choice},
};

constexpr bool covers_enum_in_order() {
  int expected = 0;
  for (const ScalarInfo& row : scalars) {
    if (static_cast<int>(row.scalar) != expected++) return false;
  }
  return expected == static_cast<int>(Scalar::select) + 1;
}
static_assert(covers_enum_in_order());

}  // namespace

const ScalarInfo& info(Scalar scalar) { return scalars[static_cast<int>(scalar)]; }

}  // namespace einloom::ir

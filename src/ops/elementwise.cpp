// Elementwise ops: promotion, broadcasting, and the functions composed of scalar nodes.
#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "ops/primitives.h"

namespace einloom {
namespace {

using ir::Scalar;
using ir::Signature;
using Operands = std::initializer_list<Operand>;

/// The operand that gives an op its trace.
const Tensor& first_tensor(Operands operands, std::string_view name) {
  for (const Operand& operand : operands) {
    if (!operand.number) return operand.tensor;
  }
  throw Error(located(operands.begin()->here, name, "at least one operand must be a Tensor"));
}

/// A `Call` for an op with operands, all of which it checks.
struct ElementwiseCall : Call {
  ElementwiseCall(std::string_view name, Operands operands)
      : Call(first_tensor(operands, name), name, operands.begin()->here, operands) {
    std::vector<Tensor> tensors;
    for (const Operand& operand : operands) {
      if (operand.number) continue;
      check(operand.tensor);
      tensors.push_back(operand.tensor);
    }
    shape = broadcast_shape(tensors);
  }

  /// `operand` in the common shape.
  Tensor as(const Operand& operand, DType dtype) const {
    if (!operand.number) return expand(operand.tensor.as(dtype), shape);
    if (dtype == DType::i32 && convert(*operand.number, dtype) != *operand.number) {
      fail("{} does not fit i32", *operand.number);
    }
    return literal(builder(), *operand.number, {dtype, shape});
  }

  Shape shape;
};

/// Tensors decide the type. A number only lifts bool to i32, and either to f32.
DType common_type(Operands operands) {
  DType of_tensors = DType::boolean;
  DType of_numbers = DType::boolean;
  const auto join = [](DType a, DType b) { return a == DType::boolean ? b : promote(a, b); };
  for (const Operand& operand : operands) {
    if (operand.number) {
      of_numbers = join(of_numbers, operand.number_type);
    } else {
      of_tensors = join(of_tensors, operand.tensor.dtype());
    }
  }
  return is_float(of_tensors) ? of_tensors : join(of_tensors, of_numbers);
}

Tensor elementwise(std::string_view name, Scalar scalar, Operands operands) {
  const ElementwiseCall call(name, operands);
  const Signature signature = ir::info(scalar).signature;
  DType dtype = common_type(operands);
  if (signature == Signature::float_to_same) dtype = float_type(dtype);
  if (signature == Signature::bool_to_bool) dtype = DType::boolean;
  if (dtype == DType::boolean && (scalar == Scalar::subtract || scalar == Scalar::negate)) {
    call.fail("bool has no negative; use !, != or convert to i32");
  }

  const DType computed = signature == Signature::bool_to_bool ? dtype : compute_type(dtype);
  std::vector<Tensor> inputs;
  for (Operand operand : operands) {
    // A number is compared as the tensor would hold it, so that x == 0.1 finds a stored 0.1.
    if (operand.number && signature == Signature::number_to_bool && is_float(dtype)) {
      operand.number = convert(*operand.number, dtype);
    }
    inputs.push_back(call.as(operand, computed));
  }
  Tensor result = call.builder().add_all(ir::Op::scalar, inputs, scalar)[0];
  return signature == Signature::number_to_bool ? result : result.as(dtype);
}

Tensor elementwise(Scalar scalar, Operands operands) {
  return elementwise(ir::info(scalar).name, scalar, operands);
}

/// A function of several nodes, computed in f32 and rounded once.
template <class Function, class... Arguments>
Tensor composed(std::string_view name, Tensor x, Here here, Function function,
                const Arguments&... arguments) {
  const Call call(x, name, here, arguments...);
  return function(x.as(DType::f32)).as(float_type(x.dtype()));
}

/// `function` makes whole numbers of floats. Integers are whole already.
template <class Function>
Tensor to_whole(std::string_view name, Tensor x, Here here, Function function) {
  const Call call(x, name, here);
  return is_float(x.dtype()) ? function(x.as(DType::f32)).as(x.dtype()) : x;
}

}  // namespace

Tensor cast(Tensor x, DType dtype, Here here) {
  const Call call(x, "cast", here, dtype);
  check_tensor_type(call, dtype);
  return x.dtype() == dtype ? x : call.builder().add(ir::Op::cast, {x}, dtype);
}

Tensor Tensor::as(DType dtype, Here here) const { return cast(*this, dtype, here); }

Tensor detach(Tensor x, Here here) {
  return Call(x, "detach", here).builder().add(ir::Op::detach, {x});
}

Tensor operator+(Operand a, Operand b) { return elementwise(Scalar::add, {a, b}); }
Tensor operator-(Operand a, Operand b) { return elementwise(Scalar::subtract, {a, b}); }
Tensor operator*(Operand a, Operand b) { return elementwise(Scalar::multiply, {a, b}); }
Tensor operator/(Operand a, Operand b) { return elementwise(Scalar::divide, {a, b}); }
Tensor operator-(Operand x) { return elementwise(Scalar::negate, {x}); }

Tensor& operator+=(Tensor& x, Operand y) { return x = Operand(x, y.here) + y; }
Tensor& operator-=(Tensor& x, Operand y) { return x = Operand(x, y.here) - y; }
Tensor& operator*=(Tensor& x, Operand y) { return x = Operand(x, y.here) * y; }
Tensor& operator/=(Tensor& x, Operand y) { return x = Operand(x, y.here) / y; }

Tensor operator<(Operand a, Operand b) { return elementwise(Scalar::less, {a, b}); }
Tensor operator<=(Operand a, Operand b) { return elementwise(Scalar::less_equal, {a, b}); }
Tensor operator>(Operand a, Operand b) { return elementwise("greater", Scalar::less, {b, a}); }
Tensor operator>=(Operand a, Operand b) {
  return elementwise("greater_equal", Scalar::less_equal, {b, a});
}
Tensor operator==(Operand a, Operand b) { return elementwise(Scalar::equal, {a, b}); }
Tensor operator!=(Operand a, Operand b) { return elementwise(Scalar::not_equal, {a, b}); }

Tensor operator&&(Operand a, Operand b) { return elementwise(Scalar::logical_and, {a, b}); }
Tensor operator||(Operand a, Operand b) { return elementwise(Scalar::logical_or, {a, b}); }
Tensor operator!(Operand x) { return elementwise(Scalar::logical_not, {x}); }

Tensor floor_divide(Operand a, Operand b) { return elementwise(Scalar::floor_divide, {a, b}); }
Tensor maximum(Operand a, Operand b) { return elementwise(Scalar::maximum, {a, b}); }
Tensor minimum(Operand a, Operand b) { return elementwise(Scalar::minimum, {a, b}); }

Tensor atan2(Operand y, Operand x) { return elementwise(Scalar::atan2, {y, x}); }

Tensor remainder(Operand a, Operand b) {
  const ElementwiseCall call("remainder", {a, b});
  if (is_float(common_type({a, b}))) return elementwise(Scalar::remainder, {a, b});
  const Tensor dividend = call.as(a, DType::i32), divisor = call.as(b, DType::i32);
  return dividend - floor_divide(dividend, divisor) * divisor;
}

Tensor pow(Operand base, Operand exponent) {
  if (base.number || (exponent.number != 2 && exponent.number != 3)) {
    return elementwise("pow", Scalar::power, {base, exponent});
  }
  return composed(
      "pow", base.tensor, base.here,
      [&](Tensor x) { return exponent.number == 2 ? x * x : x * x * x; }, exponent);
}

Tensor logaddexp(Operand a, Operand b) {
  const ElementwiseCall call("logaddexp", {a, b});
  Tensor x = call.as(a, DType::f32);
  Tensor y = call.as(b, DType::f32);
  // Equal infinities have no difference to take.
  Tensor distance = where(x == y, 0, abs(x - y));
  return (maximum(x, y) + log1p(exp(-distance))).as(float_type(common_type({a, b})));
}

Tensor where(Operand condition, Operand if_true, Operand if_false) {
  const ElementwiseCall call("where", {condition, if_true, if_false});
  const DType dtype = common_type({if_true, if_false});
  const DType computed = is_float(dtype) ? DType::f32 : dtype;
  return apply(Scalar::select, {call.as(condition, DType::boolean), call.as(if_true, computed),
                                call.as(if_false, computed)})
      .as(dtype);
}

Tensor clamp(Operand x, Operand low, Operand high) {
  const ElementwiseCall call("clamp", {x, low, high});
  const DType dtype = common_type({x, low, high});
  Tensor value = call.as(x, compute_type(dtype));
  // Not `maximum`, which would halve the gradient of a value that lies on a bound.
  Tensor raised = where(value < low, low, value);
  return where(raised > high, high, raised).as(dtype);
}

Tensor abs(Tensor x, Here here) { return elementwise(Scalar::abs, {{x, here}}); }
Tensor exp(Tensor x, Here here) { return elementwise(Scalar::exp, {{x, here}}); }
Tensor expm1(Tensor x, Here here) { return elementwise(Scalar::expm1, {{x, here}}); }
Tensor log(Tensor x, Here here) { return elementwise(Scalar::log, {{x, here}}); }
Tensor log1p(Tensor x, Here here) { return elementwise(Scalar::log1p, {{x, here}}); }
Tensor sqrt(Tensor x, Here here) { return elementwise(Scalar::sqrt, {{x, here}}); }
Tensor rsqrt(Tensor x, Here here) { return elementwise(Scalar::rsqrt, {{x, here}}); }
Tensor sin(Tensor x, Here here) { return elementwise(Scalar::sin, {{x, here}}); }
Tensor cos(Tensor x, Here here) { return elementwise(Scalar::cos, {{x, here}}); }
Tensor tanh(Tensor x, Here here) { return elementwise(Scalar::tanh, {{x, here}}); }
Tensor erf(Tensor x, Here here) { return elementwise(Scalar::erf, {{x, here}}); }
Tensor relu(Tensor x, Here here) { return elementwise(Scalar::relu, {{x, here}}); }
Tensor sigmoid(Tensor x, Here here) { return elementwise(Scalar::sigmoid, {{x, here}}); }
Tensor silu(Tensor x, Here here) { return elementwise(Scalar::silu, {{x, here}}); }
Tensor gelu(Tensor x, Here here) { return elementwise("gelu", Scalar::gelu_erf, {{x, here}}); }
Tensor gelu_tanh(Tensor x, Here here) { return elementwise(Scalar::gelu_tanh, {{x, here}}); }

Tensor floor(Tensor x, Here here) {
  return to_whole("floor", x, here, [](Tensor v) { return apply(Scalar::floor, {v}); });
}

Tensor ceil(Tensor x, Here here) {
  return to_whole("ceil", x, here, [](Tensor v) { return -floor(-v); });
}

// Not the floor of x + 1/2, a sum that f32 rounds up from just below a half.
Tensor round(Tensor x, Here here) {
  return to_whole("round", x, here, [](Tensor v) {
    Tensor size = abs(v);
    Tensor below = floor(size);
    Tensor is_odd = floor(below * 0.5) * 2 < below;
    Tensor nearest = below + (size - below > 0.5 || (size - below == 0.5 && is_odd));
    return where(v < 0, -nearest, where(v == 0, floor(v), nearest));  // a zero keeps its sign
  });
}

Tensor gelu_quick(Tensor x, Here here) {
  return composed("gelu_quick", x, here, [](Tensor v) {
    return where(v == -INFINITY, 0, v) * sigmoid(1.702 * v);  // not -infinity times 0
  });
}

Tensor leaky_relu(Tensor x, double slope, Here here) {
  return composed(
      "leaky_relu", x, here, [&](Tensor v) { return where(v > 0, v, slope * v); }, slope);
}

Tensor elu(Tensor x, Here here) {
  // The inner `where` keeps an overflow in the unused branch out of the gradient.
  return composed("elu", x, here,
                  [](Tensor v) { return where(v > 0, v, expm1(where(v > 0, 0, v))); });
}

Tensor softplus(Tensor x, Here here) {
  return composed("softplus", x, here, [](Tensor v) { return logaddexp(v, 0); });
}

}  // namespace einloom

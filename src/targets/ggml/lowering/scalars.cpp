#include "targets/ggml/lowering/scalars.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "base/dtype.h"
#include "base/error.h"
#include "targets/ggml/host.h"
#include "targets/ggml/lowering/arithmetic.h"
#include "targets/ggml/lowering/indexing.h"
#include "targets/ggml/lowering/integers.h"

namespace einloom::ggml_target {
namespace {

using ir::Scalar;
using Operands = std::span<const Value>;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Keeps -infinity from meeting a closed gate, where the product must be 0.
Value above_minus_infinity(const Value& x) {
  return clamped(x, std::numeric_limits<float>::lowest(), infinity);
}

/// `x * sigmoid(opening)`. `ggml_gelu` would look it up in a table of f16.
Value gated(const Value& x, const Value& opening) {
  return above_minus_infinity(x) * apply(ggml_sigmoid, opening);
}

/// `x * p(x²)`, with the coefficients of p from the highest power down.
Value odd_polynomial(const Value& x, std::span<const double> coefficients) {
  const Value square = apply(ggml_sqr, x);
  Value sum = affine(square, coefficients[0], coefficients[1]);
  for (double coefficient : coefficients.subspan(2)) sum = sum * square + coefficient;
  return x * sum;
}

Value gelu_tanh(const Value& x) {
  constexpr double first = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return gated(x, odd_polynomial(x, std::array{0.044715 * first, first}));
}

/// `series(x)` for |x| below `radius`, where `direct` has cancelled, and `direct` elsewhere.
Value mended_near_zero(const Value& direct, const Value& x, double radius,
                       Value (*series)(const Value&)) {
  const Value near = is_less(apply(ggml_abs, x), constant_like(x, radius));
  return direct * !near + series(clamped(x, -radius, radius)) * near;
}

Value tanh(const Value& x) {
  Value direct = apply(ggml_tanh, x);
  if (!x.emitter->dialect().is_gpu()) return direct;
  // Vulkan takes 1 - 2 / (exp(2x) + 1).
  return mended_near_zero(direct, x, 0.2, [](const Value& small) {
    return odd_polynomial(small, std::array{-17.0 / 315, 2.0 / 15, -1.0 / 3, 1.0});
  });
}

// A minimax fit of atanh(erf(x)), which gives erf a relative error below 1e-7.
Value erf(const Value& x) {
  constexpr std::array coefficients = {1.41897295e-7,  -5.66908211e-6, 8.7640141e-5, -6.19790145e-4,
                                       -1.91826427e-4, 0.102769055,    1.12837927};
  return tanh(odd_polynomial(x, coefficients));
}

// ggml's own subtracts 1 from the power.
Value expm1(const Value& x) {
  return mended_near_zero(apply(ggml_exp, x) + -1, x, 0.5, [](const Value& small) {
    Value sum = small;
    for (int term = 8; term > 1; --term) sum = small * affine(sum, 1.0 / term, 1);
    return sum;
  });
}

// log(1 + x) is 2 atanh(s / 2), with s = x / (1 + x / 2).
Value log1p(const Value& x) {
  return mended_near_zero(apply(ggml_log, x + 1), x, 0.5, [](const Value& small) {
    constexpr std::array coefficients = {1.0 / 53248, 1.0 / 11264, 1.0 / 2304, 1.0 / 448,
                                         1.0 / 80,    1.0 / 12,    1.0};
    return odd_polynomial(small / affine(small, 0.5, 1), coefficients);
  });
}

/// Hides that a term is 0, since adding it still changes the sign of -0.
Value as_term(const Value& x) { return x.bounds == Bounds{0, 0} ? x.bounded({}) : x; }

Value power(const Value& base, const Value& exponent) {
  const Bounds known = base.bounds;
  if (known.is_constant() && known.is_finite() && known.low > 0) {
    if (known.low == 1) return base;
    return apply(ggml_exp, exponent * std::log(known.low));
  }
  return on_host("power", "ggml has no power", {base, exponent}, base.shape);
}

Value floored_remainder(const Value& a, const Value& b) {
  const double divisor = b.bounds.low;
  if (b.bounds.is_constant() && b.bounds.within(1, exact_integers) &&
      divisor == std::ldexp(1, std::ilogb(divisor))) {
    const Value rest = a - apply(ggml_floor, a * (1 / divisor)) * divisor;
    return rest + is_positive(-rest) * divisor;  // where the quotient has underflowed
  }
  return on_host("remainder", "ggml has no remainder, and only a power of 2 divides exactly",
                 {a, b}, a.shape);
}

/// Whether the sign bit is set, for a zero too.
Value has_minus_sign(const Value& x) { return is_positive(-(x + constant_like(x, 1) / x)); }

// A minimax fit of the arctangent on [0, 1], within 2 ulp, which is mirrored into each octant.
Value angle_of(const Value& y, const Value& x) {
  constexpr std::array coefficients = {0.00292068779, -0.0163679116, 0.0432118364,
                                       -0.0755221241, 0.106660039,   -0.142110551,
                                       0.199937728,   -0.333331527,  1.0};
  const Value height = apply(ggml_abs, y), width = apply(ggml_abs, x);
  const Value steep = is_less(width, height);
  Value tangent = select(steep, width / height, height / width);
  tangent = select(is_equal(width, height), is_positive(width), tangent);  // zeros, infinities
  const auto mirrored = [](const Value& angle, const Value& condition, double sum) {
    return angle * affine(condition, -2, 1) + condition * sum;
  };
  Value angle = mirrored(odd_polynomial(tangent, coefficients), steep, std::numbers::pi / 2);
  angle = mirrored(angle, has_minus_sign(x), std::numbers::pi);
  return angle * affine(has_minus_sign(y), -2, 1);
}

/// `a` where it `wins` or is NaN, and otherwise `b`.
Value winner(const Value& wins, const Value& a, const Value& b) {
  return select(!(!wins * is_number(a)), a, b);
}

/// For floats, bools, and integers whose results f32 holds.
Value on_floats(Scalar scalar, Operands x) {
  const Value& a = x[0];
  const Value& b = x.back();
  switch (scalar) {
    case Scalar::negate: return -a;
    case Scalar::abs: return apply(ggml_abs, a);
    case Scalar::relu: return apply(ggml_relu, a) / is_number(a);
    case Scalar::floor: return apply(ggml_floor, a);
    case Scalar::exp: return apply(ggml_exp, a);
    case Scalar::expm1: return expm1(a);
    case Scalar::log: return apply(ggml_log, a);
    case Scalar::log1p: return log1p(a);
    case Scalar::sqrt: return apply(ggml_sqrt, a);
    case Scalar::rsqrt: return constant_like(a, 1) / apply(ggml_sqrt, a);
    case Scalar::sin: return apply(ggml_sin, a);
    case Scalar::cos: return apply(ggml_cos, a);
    case Scalar::tanh: return tanh(a);
    case Scalar::erf: return erf(a);
    case Scalar::sigmoid: return apply(ggml_sigmoid, a);
    case Scalar::silu: return gated(a, a);
    case Scalar::gelu_erf:
      return apply(ggml_gelu_erf, above_minus_infinity(a)) + nan_unless(is_number(a));
    case Scalar::gelu_tanh: return gelu_tanh(a);
    case Scalar::add: return as_term(a) + as_term(b);
    case Scalar::subtract: return as_term(a) - b;
    case Scalar::multiply:
    case Scalar::logical_and: return a * b;
    case Scalar::floor_divide:
      return on_host("floor_divide", "ggml rounds a quotient before it can be floored", {a, b},
                     a.shape);
    case Scalar::maximum: return winner(is_less(b, a), a, b);
    case Scalar::minimum: return winner(is_less(a, b), a, b);
    case Scalar::divide: return a / b;
    case Scalar::remainder: return floored_remainder(a, b);
    case Scalar::power: return power(a, b);
    case Scalar::atan2: return angle_of(a, b);
    case Scalar::less: return is_less(a, b);
    case Scalar::less_equal: return is_less_or_equal(a, b);
    case Scalar::equal: return is_equal(a, b);
    case Scalar::not_equal: return !is_equal(a, b);
    case Scalar::logical_or: return is_positive(a + b);
    case Scalar::logical_not: return !a;
    case Scalar::select: break;
  }
  return select(a, x[1], b);
}

Value integers_on_host(std::string_view kernel, std::string_view reason, Operands x) {
  return on_host(kernel, reason, {stored_as(x[0], GGML_TYPE_I32), stored_as(x[1], GGML_TYPE_I32)},
                 x[0].shape);
}

Value integer_quotient(Operands x) {
  // Half a step keeps so small a quotient further from a whole number than its rounding error.
  constexpr double largest = 1 << 20;
  const Bounds a = x[0].bounds, b = x[1].bounds;
  if (!a.within(-largest, largest) || !b.is_constant() || !b.within(1, largest))
    return integers_on_host("floor_divide", "ggml divides only small integers, by a number", x);
  return apply(ggml_floor, affine(x[0], 1 / b.low, 0.5 / b.low))
      .bounded({std::floor(a.low / b.low), std::floor(a.high / b.low)});
}

Value on_integers(Scalar scalar, Operands x) {
  const Value& a = x[0];
  const Value& b = x.back();
  const Value zero = constant_like(a, 0);
  switch (scalar) {
    case Scalar::negate: return integer_difference(zero, a);
    case Scalar::abs: return select(is_less(as_f32(a), zero), integer_difference(zero, a), a);
    case Scalar::add: return integer_sum(a, b);
    case Scalar::subtract: return integer_difference(a, b);
    case Scalar::multiply:
      if (a.bounds.fits_f32() && b.bounds.fits_f32() && (a.bounds * b.bounds).fits_f32()) {
        return a * b;
      }
      return integers_on_host("multiply", "ggml multiplies no integers that may pass 2^24", x);
    case Scalar::floor_divide: return integer_quotient(x);
    case Scalar::maximum: return select(is_positive(signed_distance(a, b)), a, b);
    case Scalar::minimum: return select(is_positive(signed_distance(a, b)), b, a);
    case Scalar::select: return select(a, x[1], b);
    default: return on_floats(scalar, std::array{signed_distance(a, b), zero});  // comparisons
  }
}

/// ggml's own node, where `on_floats` adds others to mend NaN, infinities or the last digits.
std::optional<Value> by_one_kernel(Scalar scalar, const Value& x) {
  switch (scalar) {
    case Scalar::relu: return apply(ggml_relu, x);
    case Scalar::silu: return apply(ggml_silu, x);
    case Scalar::gelu_erf: return apply(ggml_gelu_erf, x);
    case Scalar::gelu_tanh: return apply(ggml_gelu, x);
    default: return std::nullopt;
  }
}

/// Arithmetic on positions and counts, whose results are taken to fit f32 as they do. A product of
/// two large factors is more likely a hash, and is left to be exact.
std::optional<Value> on_small_integers(Scalar scalar, Operands x) {
  const Value& a = x[0];
  const Value& b = x.back();
  const auto is_stride = [](const Value& factor) { return factor.bounds.within(-65536, 65536); };
  if (!a.bounds.fits_f32() || !b.bounds.fits_f32()) return std::nullopt;
  if (scalar == Scalar::add) return assumed_small(a + b);
  if (scalar == Scalar::subtract) return assumed_small(a - b);
  if (scalar == Scalar::multiply && (is_stride(a) || is_stride(b))) return assumed_small(a * b);
  return std::nullopt;
}

}  // namespace

Value scalar_function(Scalar scalar, DType dtype, Operands operands) {
  if (operands[0].emitter->dialect().is_export()) {
    const std::optional<Value> plain = dtype == DType::i32 ? on_small_integers(scalar, operands)
                                                           : by_one_kernel(scalar, operands[0]);
    if (plain) return *plain;
  }
  return dtype == DType::i32 ? on_integers(scalar, operands) : on_floats(scalar, operands);
}

Value cast(const Value& x, DType from, DType to) {
  if (to == DType::boolean) return !is_equal(as_f32(x), constant_like(x, 0));
  if (to == DType::i32) return is_float(from) ? truncated(x) : x;
  if (to == DType::f32) return is_float(from) ? x : as_f32(x);
  return stored_as(x, storage_for(to)).bounded({});
}

ggml_type storage_for(DType dtype) {
  switch (dtype) {
    case DType::f32:
    case DType::boolean:
    case DType::u8: return GGML_TYPE_F32;
    case DType::f16: return GGML_TYPE_F16;
    case DType::bf16: return GGML_TYPE_BF16;
    case DType::i32: return GGML_TYPE_I32;
    case DType::i64: break;
  }
  fail_internally("a graph holds no i64");
}

Bounds bounds_of(DType dtype) {
  if (dtype == DType::boolean) return zero_or_one;
  if (dtype == DType::u8) return {0, std::numeric_limits<std::uint8_t>::max()};
  return dtype == DType::i32 ? any_i32 : Bounds();
}

}  // namespace einloom::ggml_target

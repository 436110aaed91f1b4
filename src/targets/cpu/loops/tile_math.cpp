// The tile operations that compute point by point.
#include "targets/cpu/loops/tile.h"
#include "targets/cpu/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/loops/tile_math.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "base/error.h"
#include "targets/cpu/loops/tile_map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

using ir::Scalar;

/// For the rare functions that have no vector form.
template <class V, class Function>
V lane_by_lane(V a, V b, Function function) {
  const hn::DFromV<V> tag;
  std::array<hn::TFromV<V>, lanes> first{}, second{};
  hn::StoreU(a, tag, first.data());
  hn::StoreU(b, tag, second.data());
  for (int i = 0; i < lanes; ++i) first[i] = function(first[i], second[i]);
  return hn::LoadU(tag, first.data());
}

template <class Mask>
HWY_INLINE Ints as_bool(Mask mask) {
  return hn::IfThenElseZero(hn::RebindMask(ints, mask), hn::Set(ints, 1));
}

HWY_INLINE Floats logarithm(Floats x) {
  const Floats outside =
      hn::IfThenElse(x == splat(0), splat(-INFINITY), hn::IfThenElse(x > splat(0), x, splat(NAN)));
  return hn::IfThenElse(hn::And(x > splat(0), hn::IsFinite(x)), hn::Log(floats, x), outside);
}

// The quotient makes up for what adding 1 rounded away.
HWY_INLINE Floats logarithm_of_one_plus(Floats x) {
  const Floats sum = x + splat(1);
  return hn::IfThenElse(hn::Or(sum == splat(1), x == splat(INFINITY)), x,
                        logarithm(sum) * (x / (sum - splat(1))));
}

// Highway's sine and cosine lose digits far from 0.
HWY_INLINE bool is_moderate_angle(Floats x) { return hn::AllTrue(floats, hn::Abs(x) < splat(100)); }

Floats sine(Floats x) {
  return is_moderate_angle(x) ? hn::Sin(floats, x)
                              : lane_by_lane(x, x, [](float a, float) { return std::sin(a); });
}

Floats cosine(Floats x) {
  return is_moderate_angle(x) ? hn::Cos(floats, x)
                              : lane_by_lane(x, x, [](float a, float) { return std::cos(a); });
}

/// A closed gate wins even against -infinity.
HWY_INLINE Floats gated(Floats x, Floats gate) {
  return hn::IfThenZeroElse(gate == splat(0), x * gate);
}

HWY_INLINE Floats gelu_erf(Floats x) {
  const Floats tail = error_function_tail(x * splat(0.707106781F)) * splat(0.5F);
  return gated(x, hn::IfThenElse(x < splat(0), tail, splat(1) - tail));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits for negative x.
HWY_INLINE Floats gelu_tanh(Floats x) {
  return gated(x, sigmoid(x * polynomial(x * x, 1.59576912F, 0.0713548163F)));
}

float floored_quotient(float a, float b) {
  return static_cast<float>(std::floor(static_cast<double>(a) / b));
}

std::int32_t floored_quotient(std::int32_t a, std::int32_t b) {
  if (b == 0) return 0;
  return static_cast<std::int32_t>(
      static_cast<std::int64_t>(std::floor(static_cast<double>(a) / b)));
}

#define UNARY(T, expression) vectorized<T, 1>([](auto x) HWY_ATTR { return (expression); })
#define BINARY(T, expression) vectorized<T, 2>([](auto a, auto b) HWY_ATTR { return (expression); })

template <class T>
TileFunction on_numbers(Scalar scalar) {
  switch (scalar) {
    case Scalar::negate: return UNARY(T, hn::Neg(x));
    case Scalar::abs: return UNARY(T, hn::Abs(x));
    case Scalar::add: return BINARY(T, a + b);
    case Scalar::subtract: return BINARY(T, a - b);
    case Scalar::multiply: return BINARY(T, a * b);
    case Scalar::floor_divide:
      return BINARY(T, lane_by_lane(a, b, [](T p, T q) { return floored_quotient(p, q); }));
    case Scalar::maximum: return BINARY(T, larger(a, b));
    case Scalar::minimum: return BINARY(T, smaller(a, b));
    case Scalar::less: return BINARY(T, as_bool(a < b));
    case Scalar::less_equal: return BINARY(T, as_bool(a <= b));
    case Scalar::equal: return BINARY(T, as_bool(a == b));
    case Scalar::not_equal: return BINARY(T, as_bool(hn::Not(a == b)));
    default: fail_internally("not a function of numbers");
  }
}

TileFunction choose_scalar(Scalar scalar, DType operand_type) {
  switch (scalar) {
    case Scalar::relu: return UNARY(float, relu(x));
    case Scalar::exp: return UNARY(float, exponential(x));
    case Scalar::expm1: return UNARY(float, exponential_minus_one(x));
    case Scalar::log: return UNARY(float, logarithm(x));
    case Scalar::log1p: return UNARY(float, logarithm_of_one_plus(x));
    case Scalar::sqrt: return UNARY(float, square_root(x));
    case Scalar::rsqrt: return UNARY(float, splat(1) / square_root(x));
    case Scalar::sin: return UNARY(float, sine(x));
    case Scalar::cos: return UNARY(float, cosine(x));
    case Scalar::tanh: return UNARY(float, hyperbolic_tangent(x));
    case Scalar::erf: return UNARY(float, error_function(x));
    case Scalar::sigmoid: return UNARY(float, sigmoid(x));
    case Scalar::silu: return UNARY(float, gated(x, sigmoid(x)));
    case Scalar::gelu_erf: return UNARY(float, gelu_erf(x));
    case Scalar::gelu_tanh: return UNARY(float, gelu_tanh(x));
    case Scalar::divide: return BINARY(float, a / b);
    case Scalar::power:
      return BINARY(float, lane_by_lane(a, b, [](float p, float q) { return std::pow(p, q); }));
    case Scalar::logical_and: return BINARY(std::int32_t, hn::And(a, b));
    case Scalar::logical_or: return BINARY(std::int32_t, hn::Or(a, b));
    case Scalar::logical_not: return UNARY(std::int32_t, hn::Xor(x, hn::Set(ints, 1)));
    case Scalar::select:
      return vectorized<std::int32_t, 3>([](Ints condition, Ints a, Ints b) HWY_ATTR {
        return hn::IfThenElse(condition == hn::Zero(ints), b, a);
      });
    case Scalar::negate:
    case Scalar::abs:
    case Scalar::add:
    case Scalar::subtract:
    case Scalar::multiply:
    case Scalar::floor_divide:
    case Scalar::maximum:
    case Scalar::minimum:
    case Scalar::less:
    case Scalar::less_equal:
    case Scalar::equal:
    case Scalar::not_equal: break;
  }
  return operand_type == DType::f32 ? on_numbers<float>(scalar) : on_numbers<std::int32_t>(scalar);
}

HWY_INLINE Ints constant(std::int32_t value) { return hn::Set(ints, value); }

/// `bits` without their lowest `dropped`, rounded to nearest with ties to even.
template <int dropped>
HWY_INLINE Ints rounded_off(Ints bits) {
  const Ints odd = hn::And(hn::ShiftRight<dropped>(bits), constant(1));
  return hn::ShiftRight<dropped>(bits + odd + constant((1 << (dropped - 1)) - 1));
}

HWY_INLINE Ints encode_bf16(Floats x) {
  const Ints bits = rounded_off<16>(hn::BitCast(ints, hn::IfThenElse(hn::IsNaN(x), splat(NAN), x)));
  return hn::And(bits, constant(0xFFFF));
}

// In integers, because the baseline has no instruction for f16 and Highway's stand-in no infinity.
HWY_INLINE Ints encode_f16(Floats x) {
  const Floats size = hn::Abs(x);
  const Ints normal = rounded_off<13>(hn::BitCast(ints, size) - constant((127 - 15) << 23));
  // Beside 0.5, an f32 has exactly the spacing of the subnormals of f16.
  const Ints subnormal = hn::BitCast(ints, size + splat(0.5F)) - hn::BitCast(ints, splat(0.5F));
  Ints bits = hn::IfThenElse(hn::RebindMask(ints, size < splat(0x1p-14F)), subnormal,
                             hn::Min(normal, constant(0x7C00)));
  bits = hn::IfThenElse(hn::RebindMask(ints, hn::IsNaN(x)), constant(0x7E00), bits);
  return hn::Or(bits, hn::And(hn::ShiftRight<16>(hn::BitCast(ints, x)), constant(0x8000)));
}

TileFunction choose_conversion(Conversion conversion) {
  switch (conversion) {
    case Conversion::int_to_float: return UNARY(std::int32_t, hn::ConvertTo(floats, x));
    case Conversion::float_to_int:
      return UNARY(float, hn::ConvertTo(ints, hn::IfThenZeroElse(hn::IsNaN(x), x)));
    case Conversion::int_to_bool: return UNARY(std::int32_t, as_bool(x != hn::Zero(ints)));
    case Conversion::float_to_bool: return UNARY(float, as_bool(hn::Not(x == splat(0))));
    case Conversion::encode_f16: return UNARY(float, encode_f16(x));
    case Conversion::decode_f16: return UNARY(std::int32_t, decode_f16(x));
    case Conversion::encode_bf16: return UNARY(float, encode_bf16(x));
    case Conversion::decode_bf16: break;
  }
  return UNARY(std::int32_t, hn::ShiftLeft<16>(x));
}

#undef UNARY
#undef BINARY

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(choose_scalar);
HWY_EXPORT(choose_conversion);

TileFunction scalar_function(ir::Scalar scalar, DType operand_type) {
  return HWY_DYNAMIC_DISPATCH(choose_scalar)(scalar, operand_type);
}

TileFunction conversion_function(Conversion conversion) {
  return HWY_DYNAMIC_DISPATCH(choose_conversion)(conversion);
}

}  // namespace einloom::cpu
#endif

// Vector functions that are right for every f32, infinities and NaN included.
// Compiled once for each instruction set, hence the guard that toggles.
#if defined(EINLOOM_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EINLOOM_VECTOR_MATH_INL_H
#undef EINLOOM_VECTOR_MATH_INL_H
#else
#define EINLOOM_VECTOR_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> floats;
inline constexpr hn::ScalableTag<std::int32_t> ints;
inline constexpr std::int64_t lanes = hn::MaxLanes(floats);
using Floats = hn::Vec<decltype(floats)>;
using Ints = hn::Vec<decltype(ints)>;

HWY_INLINE Floats splat(float value) { return hn::Set(floats, value); }

/// Loads the `left` values that remain, or a whole vector if there are more. Other lanes get
/// `fill`.
template <class T>
HWY_INLINE auto load_some(const T* from, std::int64_t left, T fill = 0) {
  const hn::ScalableTag<T> tag;
  return left >= lanes ? hn::LoadU(tag, from) : hn::LoadNOr(hn::Set(tag, fill), tag, from, left);
}

/// Stores fewer values than a vector has.
template <class V>
HWY_INLINE void store_few(V values, hn::TFromV<V>* to, std::int64_t count) {
  const hn::DFromV<V> tag;
  // AMD's processors take a dozen cycles over AVX2's masked store.
  if constexpr (HWY_TARGET == HWY_AVX2) {
    constexpr auto half = static_cast<std::int64_t>(hn::MaxLanes(tag) / 2);
    const hn::Half<decltype(tag)> half_tag;
    if (count >= half) hn::StoreU(hn::LowerHalf(half_tag, values), half_tag, to);
    if constexpr (half > 1) {
      if (count < half) store_few(hn::LowerHalf(half_tag, values), to, count);
      if (count > half) store_few(hn::UpperHalf(half_tag, values), to + half, count - half);
    }
  } else {
    hn::StoreN(values, tag, to, count);
  }
}

template <class V>
HWY_INLINE void store_some(V values, hn::TFromV<V>* to, std::int64_t left) {
  const hn::DFromV<V> tag;
  const bool is_whole = left >= static_cast<std::int64_t>(hn::MaxLanes(tag));
  is_whole ? hn::StoreU(values, tag, to) : store_few(values, to, left);
}

/// Within each four lanes, `visit(i, lane i of each of the vectors)`.
template <class V, class Visit>
HWY_INLINE void for_each_transposed(V first, V second, V third, V fourth, Visit visit) {
  const hn::DFromV<V> tag;
  const V low_even = hn::InterleaveLower(tag, first, third);
  const V low_odd = hn::InterleaveLower(tag, second, fourth);
  const V high_even = hn::InterleaveUpper(tag, first, third);
  const V high_odd = hn::InterleaveUpper(tag, second, fourth);
  visit(0, hn::InterleaveLower(tag, low_even, low_odd));
  visit(1, hn::InterleaveUpper(tag, low_even, low_odd));
  visit(2, hn::InterleaveLower(tag, high_even, high_odd));
  visit(3, hn::InterleaveUpper(tag, high_even, high_odd));
}

/// A vector of four lanes, each with all those of one of the vectors merged.
template <class V, class Merge>
HWY_INLINE auto merge_lanes(V first, V second, V third, V fourth, Merge merge) {
  const hn::DFromV<V> tag;
  const auto halve = [&](V a, V b) HWY_ATTR {
    return merge(hn::InterleaveLower(tag, a, b), hn::InterleaveUpper(tag, a, b));
  };
  V all = halve(halve(first, third), halve(second, fourth));
#if HWY_MAX_BYTES > 16
  all = merge(all, hn::SwapAdjacentBlocks(all));
  if constexpr (lanes > 8) all = merge(all, hn::ReverseBlocks(tag, all));
#endif
  return hn::ResizeBitCast(hn::FixedTag<hn::TFromV<V>, 4>(), all);
}

HWY_INLINE Floats larger(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::IsNaN(a), a > b), a, b);
}
HWY_INLINE Floats smaller(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::IsNaN(a), a < b), a, b);
}
HWY_INLINE Ints larger(Ints a, Ints b) { return hn::Max(a, b); }
HWY_INLINE Ints smaller(Ints a, Ints b) { return hn::Min(a, b); }

HWY_INLINE Floats relu(Floats x) { return hn::IfThenZeroElse(x < splat(0), x); }

/// Rounded correctly. With AVX-512, refining an estimate takes a third of the divider's time.
HWY_INLINE Floats square_root(Floats x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const Floats least = splat(0x1p-78F);  // below it, the residual would underflow
  const auto is_in_range = hn::And(x >= least, x < splat(INFINITY));
  if (hn::AllTrue(floats, hn::Or(is_in_range, x == splat(0)))) {
    const Floats inverse = hn::ApproximateReciprocalSqrt(hn::Max(x, least));
    const Floats rough = x * inverse;
    const Floats half_inverse = inverse * splat(0.5F);
    const Floats shortfall = hn::NegMulAdd(rough, half_inverse, splat(0.5F));
    const Floats root = hn::MulAdd(rough, shortfall, rough);
    const Floats residual = hn::NegMulAdd(root, root, x);
    return hn::MulAdd(residual, hn::MulAdd(half_inverse, shortfall, half_inverse), root);
  }
#endif
  return hn::Sqrt(x);
}

/// In integers, because the baseline has no instruction for f16 and Highway's stand-in no infinity.
HWY_INLINE Floats decode_f16(Ints bits) {
  const Ints size = hn::And(bits, hn::Set(ints, 0x7FFF));
  const Ints bias = hn::IfThenElse(size < hn::Set(ints, 0x7C00), hn::Set(ints, (127 - 15) << 23),
                                   hn::Set(ints, (255 - 31) << 23));
  const Floats value = hn::IfThenElse(hn::RebindMask(floats, size < hn::Set(ints, 0x400)),
                                      hn::ConvertTo(floats, size) * splat(0x1p-24F),
                                      hn::BitCast(floats, hn::ShiftLeft<13>(size) + bias));
  return hn::CopySignToAbs(value, hn::BitCast(floats, hn::ShiftLeft<16>(bits)));
}

/// With the constant term first.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(constant));
  }
}

/// `exp(x) - 1` for |x| up to ln(2) / 2. Like the fits below, it minimizes relative squared error.
HWY_INLINE Floats expm1_near_zero(Floats x) {
  return hn::MulAdd(
      x * x, polynomial(x, 0.5F, 0.166665778F, 0.0416669436F, 0.00836314727F, 0.00138938311F), x);
}

HWY_INLINE Floats exponential(Floats x) {
  // Masked scores are common, and an underflow is slow on some processors, so they are set aside.
  const auto vanishes = x < splat(-104);
  x = hn::IfThenZeroElse(vanishes, hn::IfThenElse(x > splat(89), splat(89), x));
  // x = n ln(2) + r, with ln(2) in two parts, of which the first multiplies exactly.
  const Floats n = hn::Round(x * splat(1.44269504F));
  const Floats r =
      hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  const Floats power = expm1_near_zero(r) + splat(1);
#if HWY_TARGET == HWY_AVX3
  return hn::IfThenZeroElse(vanishes, hn::MulByFloorPow2(power, n));  // one instruction here
#else
  // 2^n in two factors, since it may itself be out of range.
  const auto power_of_two = [](Ints exponent) HWY_ATTR {
    return hn::BitCast(floats, hn::ShiftLeft<23>(exponent + hn::Set(ints, 127)));
  };
  const Ints whole = hn::ConvertInRangeTo(ints, n);
  const Ints half = hn::ShiftRight<1>(whole);
  return hn::IfThenZeroElse(vanishes, power * power_of_two(half) * power_of_two(whole - half));
#endif
}

/// `exponential` for x up to 0, in fewer steps.
HWY_INLINE Floats decay(Floats x) {
#if HWY_TARGET == HWY_AVX3
  return exponential(x);
#else
  const auto vanishes = x < splat(-104);
  x = hn::IfThenZeroElse(vanishes, x);
  // Beside this number the unit in the last place is 1, so the low bits of the sum are the biased
  // exponent of 2^(n + 64), which is never subnormal.
  const Floats rounder = splat(0x1.8p23F + 127 + 64);
  const Floats sum = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Floats n = sum - rounder;
  const Floats r =
      hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  const Floats scale = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(ints, sum)));
  return hn::MulAdd(expm1_near_zero(r), scale, scale) *
         hn::IfThenZeroElse(vanishes, splat(0x1p-64F));
#endif
}

HWY_INLINE Floats exponential_minus_one(Floats x) {
  return hn::IfThenElse(hn::Abs(x) < splat(0.3465F), hn::CopySign(expm1_near_zero(x), x),
                        exponential(x) - splat(1));
}

HWY_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats grown = exponential_minus_one(smaller(hn::Abs(x), splat(10)) * splat(2));
  return hn::CopySign(grown / (grown + splat(2)), x);
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats decayed = decay(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), decayed, splat(1)) / (splat(1) + decayed);
}

/// erfc(|x|), as exp(-x²) t P(t) with t = 1 / (1 + |x| / 2).
HWY_INLINE Floats error_function_tail(Floats x) {
  const Floats t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.5F), splat(1));
  return decay(hn::Neg(x * x)) * t *
         polynomial(t, 0.28208214F, 0.282458037F, 0.242447361F, 0.205492795F, -0.0337246135F,
                    0.289005101F, -0.497271866F, 0.289665937F, -0.0601549409F);
}

HWY_INLINE Floats error_function(Floats x) {
  const Floats central =
      x * polynomial(x * x, 1.12837911F, -0.37612626F, 0.112835824F, -0.0268536918F, 0.00518809911F,
                     -0.000800818903F, 7.84725926e-05F);
  return hn::IfThenElse(hn::Abs(x) < splat(1), central,
                        hn::CopySign(splat(1) - error_function_tail(x), x));
}

}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#include "targets/ggml/lowering/integers.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "targets/ggml/lowering/arithmetic.h"
#include "targets/ggml/lowering/indexing.h"

namespace einloom::ggml_target {
namespace {

static_assert(std::endian::native == std::endian::little, "the low half comes first");

constexpr double half_range = 1 << 16;

/// An integer as `high * 2^16 + low`, in f32.
struct Halves {
  Value low, high;
};

/// The same integer, with `low` in [0, 2^16).
Halves carried(const Value& low, const Value& high) {
  const Value carry = apply(ggml_floor, low * (1 / half_range));
  return {low - carry * half_range, high + carry};
}

/// `x` modulo 2^16, in [lowest, lowest + 2^16).
Value wrapped(const Value& x, double lowest) {
  return x - apply(ggml_floor, affine(x, 1 / half_range, -lowest / half_range)) * half_range;
}

/// `count` 16-bit words of `tensor`, `step` apart. Every device copies f16 without looking at it.
ggml_tensor* words_of(Emitter& emitter, ggml_tensor* tensor, std::int64_t count, int step) {
  return emitter.reinterpret(tensor, GGML_TYPE_F16, {{count, step}, {1, 1}});
}

/// Both in [0, 2^16) if `x` is stored as i32. Each half is copied into an i32 of its own.
Halves halves_of(const Value& x) {
  Emitter& emitter = *x.emitter;
  if (x.bounds.fits_f32()) return carried(x, constant_like(x, 0));
  const Elements elements(x, Need::dense);
  const std::int64_t count = 2 * ggml_nelements(elements.tensor());
  const Value zeros = private_copy(stored_as(constant(emitter, 0, {count}), GGML_TYPE_I32));
  ggml_tensor* spread = emitter.call(ggml_cpy, words_of(emitter, elements.tensor(), count, 1),
                                     words_of(emitter, zeros.base, count, 2));
  ggml_tensor* pairs = emitter.call(
      ggml_cast, emitter.reinterpret(spread, GGML_TYPE_I32, {{count, 1}}), GGML_TYPE_F32);
  return {elements.restore(pairs, 2, 0), elements.restore(pairs, 2, 1)};
}

Value from_halves(const Value& low, const Value& high) {
  Emitter& emitter = *low.emitter;
  const std::int64_t count = low.elements();
  const Halves halves = carried(low, high);
  const Value pairs =
      concat({reshape(halves.low, {count, 1}), reshape(wrapped(halves.high, 0), {count, 1})}, 1);
  ggml_tensor* spread = tensor_of(stored_as(pairs, GGML_TYPE_I32), {2 * count}, Need::dense);
  ggml_tensor* packed = emitter.call(ggml_cont, words_of(emitter, spread, 2 * count, 2));
  return value_of(emitter, emitter.reinterpret(packed, GGML_TYPE_I32, {{count, 1}}), low.shape,
                  any_i32);
}

bool all_fit_f32(const Value& a, const Value& b, Bounds result) {
  return a.bounds.fits_f32() && b.bounds.fits_f32() && result.fits_f32();
}

}  // namespace

Value integer_constant(Emitter& emitter, double number, const Shape& shape) {
  const Bounds bounds = {number, number};
  if (bounds.fits_f32()) return constant(emitter, number, shape);
  const double high = std::floor(number / half_range);
  const Value one =
      from_halves(constant(emitter, number - high * half_range, {}), constant(emitter, high, {}));
  return expand(one, shape).bounded(bounds);
}

Value integer_sum(const Value& a, const Value& b) {
  if (all_fit_f32(a, b, a.bounds + b.bounds)) return a + b;
  const Halves first = halves_of(a);
  const Halves second = halves_of(b);
  return from_halves(first.low + second.low, first.high + second.high);
}

Value integer_difference(const Value& a, const Value& b) {
  if (all_fit_f32(a, b, a.bounds - b.bounds)) return a - b;
  const Halves first = halves_of(a);
  const Halves second = halves_of(b);
  return from_halves(first.low - second.low, first.high - second.high);
}

Value signed_distance(const Value& a, const Value& b) {
  // Rounding a large integer never carries it across a small one.
  if (a.bounds.fits_f32() || b.bounds.fits_f32()) return as_f32(a) - as_f32(b);
  const Halves first = halves_of(a);
  const Halves second = halves_of(b);
  const Value high = wrapped(first.high, -half_range / 2) - wrapped(second.high, -half_range / 2);
  return (high * half_range + (first.low - second.low)).bounded(any_i32 - any_i32);
}

Value assumed_small(const Value& x) {
  constexpr double largest = exact_integers - 1;
  // Bounds that meet would make it a constant.
  const bool overlaps = x.bounds.low < largest && x.bounds.high > -largest;
  if (!overlaps) return x.bounded({-largest, largest});
  return x.bounded({std::max(x.bounds.low, -largest), std::min(x.bounds.high, largest)});
}

Value truncated(const Value& x) {
  if (x.emitter->dialect().is_export()) {
    return assumed_small(stored_as(x, GGML_TYPE_I32).bounded(any_i32));
  }
  const double largest_below = std::nextafter(static_cast<float>(any_i32.high), 0.F);
  const Value inside =
      stored_as(clamped(without_nan(x), any_i32.low, largest_below), GGML_TYPE_I32);
  return select(is_less(constant_like(x, largest_below), x),
                integer_constant(*x.emitter, any_i32.high, x.shape), inside.bounded(any_i32));
}

}  // namespace einloom::ggml_target

#include "targets/ggml/lowering/arithmetic.h"

#include <algorithm>
#include <cmath>

namespace einloom::ggml_target {
namespace {

using Binary = ggml_tensor* (*)(ggml_context*, ggml_tensor*, ggml_tensor*);

Shape broadcast_shape(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  std::transform(b.rbegin(), b.rend(), a.rbegin(), a.rbegin(),
                 [](auto first, auto second) { return std::max(first, second); });
  return a;
}

std::int64_t distinct_elements(const Value& x) {
  return element_count(sizes_of(without_repeats(x.runs)));
}

Shape common_axes(const Value& a, const Value& b) {
  return *common_refinement(sizes_of(a.runs), sizes_of(b.runs));
}

/// One ggml call. Only its second operand may repeat, or have rows with gaps.
ggml_tensor* folded_call(Binary function, Value a, Value b) {
  const bool has_dense_rows = a.runs.empty() || a.runs.back().stride == 1;
  const bool too_many_axes = common_axes(a, b).size() > GGML_MAX_DIMS;
  if (repeats(a.runs) || !has_dense_rows || (too_many_axes && !is_dense(a.runs))) a = copied(a);
  if (common_axes(a, b).size() > GGML_MAX_DIMS) b = copied(b);

  const Shape axes = with_axes_of_base(a, common_axes(a, b));
  Runs second = joined(*split(b.runs, axes));
  // The CPU repeats a whole row several times faster than a single element.
  if (a.emitter->dialect().is_cpu() && axes.size() > 1 && distinct_elements(b) == 1) {
    b = copied(b.visiting({second.back()}));
    second.back().stride = 1;
  }
  for (Run& run : second) run.size = run.stride == 0 ? 1 : run.size;
  return a.emitter->call(function, view_of(a, axes, Need::dense_rows),
                         view_of(b.visiting(second), sizes_of(second), Need::strides));
}

/// Works in the order in which `a` lies in memory, and only once where both operands repeat.
Value combined(Binary function, Value a, Value b) {
  const Shape shape = broadcast_shape(a.shape, b.shape);
  a = expand(as_f32(a), shape);
  b = expand(as_f32(b), shape);
  if (!common_refinement(sizes_of(a.runs), sizes_of(b.runs))) a = copied(a);
  const Shape axes = common_axes(a, b);
  const Runs first = joined(*split(a.runs, axes));
  const Runs second = joined(*split(b.runs, axes));

  Runs guide = first;
  if (repeats(first)) {
    const Shape row_major = row_major_strides(axes);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      guide[i].stride = first[i].stride != 0 || second[i].stride != 0 ? row_major[i] : 0;
    }
  }
  const MemoryOrder order(guide);
  ggml_tensor* result =
      folded_call(function, a.visiting(order.apply(first)), b.visiting(order.apply(second)));
  return {a.emitter, result, 0, merged(order.restored()), shape};
}

/// Whether `a` varies only along axes that `b` varies along, and not along all of those.
bool repeats_more(Value a, Value b) {
  const Shape shape = broadcast_shape(a.shape, b.shape);
  a = expand(a, shape);
  b = expand(b, shape);
  const auto axes = common_refinement(sizes_of(a.runs), sizes_of(b.runs));
  if (!axes) return repeats(a.runs) && !repeats(b.runs);
  const auto is_covered = [](Run first, Run second) {
    return first.stride == 0 || second.stride != 0;
  };
  return distinct_elements(a) < distinct_elements(b) &&
         std::ranges::equal(joined(*split(a.runs, *axes)), joined(*split(b.runs, *axes)),
                            is_covered);
}

/// Only the second operand of a ggml call may repeat.
Value commuting(Binary function, const Value& a, const Value& b) {
  return repeats_more(a, b) ? combined(function, b, a) : combined(function, a, b);
}

/// `x * factor + term` in the shape that `x` has beside `other`.
Value affine_beside(const Value& other, const Value& x, double factor, double term) {
  return expand(affine(x, factor, term), broadcast_shape(x.shape, other.shape));
}

/// Bounds that are not finite say nothing about NaN, as in infinity minus itself.
Bounds if_finite(Bounds a, Bounds b, Bounds result) {
  return a.is_finite() && b.is_finite() && result.is_finite() ? result : Bounds();
}

Value both_numbers(const Value& condition, const Value& a, const Value& b) {
  return condition * is_number(a) * is_number(b);
}

}  // namespace

Bounds operator+(Bounds a, Bounds b) { return if_finite(a, b, {a.low + b.low, a.high + b.high}); }

Bounds operator-(Bounds a, Bounds b) { return if_finite(a, b, {a.low - b.high, a.high - b.low}); }

Bounds operator*(Bounds a, Bounds b) {
  const auto corners = {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high};
  return if_finite(a, b, {std::min(corners), std::max(corners)});
}

Value apply(ggml_tensor* (*function)(ggml_context*, ggml_tensor*), const Value& x) {
  const Elements elements(as_f32(x), Need::dense);
  return elements.restore(x.emitter->call(function, elements.tensor()));
}

Value affine(const Value& x, double factor, double term) {
  if (factor == 1 && term == 0) return x;
  if (x.bounds.is_constant()) return constant_like(x, x.bounds.low * factor + term);
  const Elements elements(as_f32(x), Need::dense);
  ggml_tensor* result = x.emitter->call(ggml_scale_bias, elements.tensor(),
                                        static_cast<float>(factor), static_cast<float>(term));
  return elements.restore(result).bounded(x.bounds * Bounds{factor, factor} + Bounds{term, term});
}

Value clamped(const Value& x, double low, double high) {
  const Elements elements(as_f32(x), Need::strides);
  ggml_tensor* copy = x.emitter->call_unshared(ggml_cont, elements.tensor());
  ggml_tensor* result =
      x.emitter->call(ggml_clamp, copy, static_cast<float>(low), static_cast<float>(high));
  return elements.restore(result).bounded(x.bounds.may_be_nan() ? Bounds() : Bounds{low, high});
}

Value operator+(const Value& a, const Value& b) {
  if (b.bounds.is_constant()) return affine_beside(b, a, 1, b.bounds.low);
  if (a.bounds.is_constant()) return affine_beside(a, b, 1, a.bounds.low);
  return commuting(ggml_add, a, b).bounded(a.bounds + b.bounds);
}

Value operator-(const Value& a, const Value& b) {
  if (b.bounds.is_constant()) return affine_beside(b, a, 1, -b.bounds.low);
  if (a.bounds.is_constant()) return affine_beside(a, b, -1, a.bounds.low);
  return combined(ggml_sub, a, b).bounded(a.bounds - b.bounds);
}

Value operator*(const Value& a, const Value& b) {
  if (b.bounds.is_constant()) return affine_beside(b, a, b.bounds.low, 0);
  if (a.bounds.is_constant()) return affine_beside(a, b, a.bounds.low, 0);
  return commuting(ggml_mul, a, b).bounded(a.bounds * b.bounds);
}

Value operator/(const Value& a, const Value& b) {
  int exponent = 0;
  const bool has_exact_inverse = b.bounds.is_constant() &&
                                 std::abs(std::frexp(b.bounds.low, &exponent)) == 0.5 &&
                                 std::abs(exponent) < 100;
  if (has_exact_inverse) return affine_beside(b, as_f32(a), 1 / b.bounds.low, 0);
  return combined(ggml_div, a, b);
}

Value is_positive(const Value& x) {
  if (x.bounds.low > 0) return constant_like(x, 1);
  return apply(ggml_sgn, x.bounds.low == 0 ? x : apply(ggml_relu, x)).bounded(zero_or_one);
}

Value is_number(const Value& x) {
  if (!x.bounds.may_be_nan()) return constant_like(x, 1);
  return apply(ggml_step, apply(ggml_abs, x) + 1).bounded(zero_or_one);
}

// The difference of equal infinities is NaN, which is not positive: just what is needed.
Value is_less(const Value& a, const Value& b) { return is_positive(b - a); }

Value is_less_or_equal(const Value& a, const Value& b) {
  return both_numbers(!is_less(b, a), a, b);
}

Value is_equal(const Value& a, const Value& b) {
  const Value difference = a - b;
  Value distance = apply(ggml_abs, difference);
  if (!difference.bounds.may_be_nan()) distance.bounds.low = 0;
  return both_numbers(!is_positive(distance), a, b);
}

Value without_nan(const Value& x) {
  if (!x.bounds.may_be_nan()) return x;
  return apply(ggml_relu, x) - apply(ggml_relu, -x);
}

Value nan_unless(const Value& condition) {
  if (condition.bounds.low == 1) return constant_like(condition, 0);
  return (condition * 0) / condition;
}

}  // namespace einloom::ggml_target

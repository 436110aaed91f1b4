#include "train/step/rounding.h"

#include <cmath>
#include <numbers>

#include "ops/primitives.h"

namespace einloom {
namespace {

/// The fractional parts of `start + i * step`.
Tensor fractions(const Tensor& beside, const Shape& shape, double start, double step) {
  Array values(DType::f32, shape);
  double sum = start;
  for (float& value : values.data<float>()) {
    value = static_cast<float>(sum);
    sum = std::fmod(sum + step, 1);
  }
  return Builder::of(beside).trace().constant(values);
}

/// Evenly spread over [0, 1) along every row and column, from two short vectors. Checkpoints tell a
/// current master copy by these, so they must never change.
Tensor thresholds_for(const Tensor& x) {
  const std::int64_t columns = x.rank() == 0 ? 1 : x.shape().back();
  const std::int64_t rows = x.rank() < 2 ? 1 : x.shape().front();
  Shape across(x.rank(), 1), down(x.rank(), 1);
  if (x.rank() > 0) across.back() = columns;
  if (x.rank() > 1) down.front() = rows;
  const Tensor sum = fractions(x, across, 0.5, std::numbers::phi - 1) +
                     fractions(x, down, 0, std::numbers::sqrt2 - 1);
  return where(sum < 1, sum, sum - 1);
}

}  // namespace

Tensor dithered(const Tensor& master, DType dtype) {
  const auto rounded = [&](const Tensor& x) { return x.as(dtype).as(DType::f32); };
  // The spacing at x is between a half of |x| epsilon and the whole, so 5/8 of that reach the next
  // value and no further.
  const double epsilon = dtype == DType::f16 ? 0x1p-10 : 0x1p-7;
  const double smallest_spacing = dtype == DType::f16 ? 0x1p-24 : 0x1p-126;
  const Tensor nearest = rounded(master);
  const Tensor reach = maximum(abs(nearest) * (0.625 * epsilon), smallest_spacing);
  const Tensor is_above = master > nearest;
  const Tensor other = rounded(nearest + where(is_above, reach, -reach));
  const Tensor threshold = thresholds_for(master);
  const Tensor needed = where(is_above, threshold, 1 - threshold) * abs(other - nearest);
  return where(abs(master - nearest) > needed, other, nearest).as(dtype);
}

}  // namespace einloom

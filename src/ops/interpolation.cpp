#include "ops/interpolation.h"

#include <einloom/layers.h>

#include "ops/windows.h"

namespace einloom {
namespace {

using ResamplingMode = ir::Resampling::Mode;

/// Places are worked out in f32, which counts this far.
constexpr std::int64_t most_resampled_pixels = 1 << 24;

/// The slices of `x` at whole f32 `places` along `axis`. Past an edge, that is the one at the edge.
Tensor pixels_at(const Tensor& x, int axis, const Tensor& places) {
  return take(x, clamp(places, 0, x.shape()[axis] - 1).as(DType::i32), axis, unchecked);
}

// The ratio and the product are rounded to f32 as in PyTorch, since that decides between two pixels
// that are equally near.
Tensor nearest_along(const Tensor& x, int axis, std::int64_t size, ResamplingMode mode) {
  const std::int64_t from = x.shape()[axis];
  const double ratio = static_cast<float>(from) / static_cast<float>(size);
  if (size % from == 0 && ratio * static_cast<double>(size) >= static_cast<double>(from))
    return each_repeated(x, axis, size);
  Tensor places = positions_along(x, {size}, 0).as(DType::f32);
  if (mode == ResamplingMode::nearest_exact) places = places + 0.5;
  return pixels_at(x, axis, floor(places * ratio));
}

Tensor blended_along(const Tensor& x, int axis, std::int64_t size, const ir::Resampling& how) {
  const auto from = static_cast<double>(x.shape()[axis]), to = static_cast<double>(size);
  Shape lone(x.rank(), 1);
  lone[axis] = size;
  Tensor places = positions_along(x, {size}, 0).as(DType::f32);
  places = how.align_corners ? places * (size > 1 ? (from - 1) / (to - 1) : 0.0)
                             : (places + 0.5) * (from / to) - 0.5;
  const Tensor left = floor(places);
  const Tensor past = reshape(places - left, lone);
  const auto pixels = [&](int offset) { return pixels_at(x, axis, left + offset); };
  if (how.mode == ResamplingMode::linear) return pixels(0) * (1 - past) + pixels(1) * past;
  return pixels(-1) * outer_cubic_weight(past + 1) + pixels(0) * inner_cubic_weight(past) +
         pixels(1) * inner_cubic_weight(1 - past) + pixels(2) * outer_cubic_weight(2 - past);
}

bool blends(ResamplingMode mode) {
  return mode == ResamplingMode::linear || mode == ResamplingMode::cubic;
}

ResamplingMode resampling_mode(Interpolation mode) {
  switch (mode) {
    case Interpolation::nearest: return ResamplingMode::nearest;
    case Interpolation::nearest_exact: return ResamplingMode::nearest_exact;
    case Interpolation::linear: return ResamplingMode::linear;
    case Interpolation::cubic: break;
  }
  return ResamplingMode::cubic;
}

}  // namespace

Tensor interpolate(Tensor x, const Sizes& size, InterpolateOptions options, Here here) {
  const Call call(x, "interpolate", here, size, options.mode, options.align_corners);
  const Shape input = spatial_axes(call, "x", x);
  per_axis(call, "image", input, input.size(), 1, most_resampled_pixels);
  const ir::Resampling resampling = {
      per_axis(call, "size", size.list, input.size(), 1, most_resampled_pixels),
      resampling_mode(options.mode), options.align_corners};
  if (options.align_corners && !blends(resampling.mode))
    call.fail(".align_corners needs the mode linear or cubic");
  if (resampling.size == input) return x.as(float_type(x.dtype()));
  return call.builder()
      .add(ir::Op::interpolate, {x.as(DType::f32)}, resampling)
      .as(float_type(x.dtype()));
}

Tensor interpolation_body(Tensor x, const ir::Resampling& resampling) {
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const std::int64_t size = resampling.size[axis - 2];
    if (size == x.shape()[axis]) continue;
    x = blends(resampling.mode) ? blended_along(x, axis, size, resampling)
                                : nearest_along(x, axis, size, resampling.mode);
  }
  return x;
}

}  // namespace einloom

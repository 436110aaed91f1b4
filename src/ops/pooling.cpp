// Pooling. The nodes know only whole windows of one size, so the other kinds prepare their input.
#include <einloom/layers.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/windows.h"

namespace einloom {
namespace {

using ir::Op;

/// How far the last window of `ceil_mode` reaches past the padding. It must start before that.
std::int64_t overhang(const ir::Window& window, std::size_t axis) {
  const std::int64_t stride = window.stride[axis];
  const std::int64_t room = window.input[axis] + 2 * window.padding[axis] - window.kernel[axis];
  const std::int64_t extra = (stride - room % stride) % stride;
  return room + extra >= 0 && room + extra < window.input[axis] + window.padding[axis] ? extra : 0;
}

/// Means `y` of `taps` elements along `axis`, as means of the `counts[size of axis]` that count.
Tensor recounted(const Tensor& y, std::size_t axis, std::int64_t taps, const Tensor& counts) {
  Shape shape(y.rank(), 1);
  shape[axis] = y.shape()[axis];
  return y * reshape(taps / counts.as(DType::f32), shape);
}

Tensor pool(std::string_view name, Op op, Tensor x, const Sizes& size, const PoolOptions& options,
            Here here) {
  const Call call(x, name, here, size, options.stride, options.padding,
                  LaterOptions(options.ceil_mode || !options.count_include_pad, options.ceil_mode,
                               options.count_include_pad));
  const Shape input = spatial_axes(call, "x", x);
  ir::Window window{
      .input = input,
      .kernel = per_axis(call, "window", size.list, input.size(), 1),
      .stride = per_axis(call, "stride", options.stride.value_or(size).list, input.size(), 1),
      .padding = per_axis(call, "padding", options.padding.list, input.size(), 0),
      .dilation = Shape(input.size(), 1)};
  std::vector<Margin> overhangs(input.size());
  for (std::size_t i = 0; i < input.size(); ++i) {
    if (2 * window.padding[i] > window.kernel[i]) {
      call.fail("the padding {} is more than half the window {}", to_text(window.padding),
                to_text(window.kernel));
    }
    if (options.ceil_mode && input[i] > 0) overhangs[i].after = overhang(window, i);
    window.input[i] += overhangs[i].after;
  }
  check_fits(call, window);
  Tensor padded = pad(x.as(DType::f32), overhangs, op == Op::max_pool ? -INFINITY : 0);
  Tensor y = call.builder().add(op, {padded}, window);

  for (std::size_t i = 0; op == Op::average_pool && i < input.size(); ++i) {
    const std::int64_t counted_padding = options.count_include_pad ? window.padding[i] : 0;
    if (overhangs[i].after == 0 && counted_padding == window.padding[i]) continue;
    Tensor start = positions_along(y, {y.shape()[2 + i]}, 0) * window.stride[i] - window.padding[i];
    Tensor end = minimum(start + window.kernel[i], input[i] + counted_padding);
    y = recounted(y, 2 + i, window.kernel[i], end - maximum(start, -counted_padding));
  }
  return y.as(float_type(x.dtype()));
}

/// The windows of adaptive pooling along one axis.
struct AdaptiveWindows {
  AdaptiveWindows(const Tensor& beside, std::int64_t pixels, std::int64_t windows)
      : count(windows) {
    // In lowest terms, the products stay small.
    const std::int64_t common = std::gcd(pixels, windows);
    const std::int64_t above = pixels / common, below = windows / common;
    taps = divide_up(above + below - 1, below);
    if (below == 1) return;
    Tensor scaled = positions_along(beside, {windows, 1}, 0) * above;
    start = floor_divide(scaled, below);
    end = floor_divide(scaled + (above + below - 1), below);
  }

  bool tile_the_axis() const { return !start.defined(); }

  /// The pixels of each window side by side. A shorter window is filled up with what changes
  /// nothing: its last pixel for a maximum, and zeros for a sum.
  Tensor laid_out(const Tensor& x, int axis, Op op) const {
    Tensor places = start + positions_along(x, {1, taps}, 1);
    places = op == Op::max_pool ? minimum(places, end - 1) : where(places < end, places, -1);
    return take(x, reshape(places, {count * taps}), axis, unchecked);
  }

  std::int64_t count = 0;
  std::int64_t taps = 0;  // of the longest
  Tensor start, end;      // `[count 1]`
};

Tensor adaptive_pool(std::string_view name, Op op, Tensor x, const Sizes& size, Here here) {
  const Call call(x, name, here, size);
  const Shape input = spatial_axes(call, "x", x);
  const Shape output = per_axis(call, "size", size.list, input.size(), 1);
  if (element_count(input) == 0) call.fail("{} has no pixels", to_text(x));
  std::vector<int> axes(input.size());
  std::iota(axes.begin(), axes.end(), 2);
  if (op == Op::average_pool && element_count(output) == 1)
    return mean(x, axes, {.keepdims = true});

  Tensor y = x.as(DType::f32);
  std::vector<AdaptiveWindows> windows;
  windows.reserve(axes.size());
  Sizes taps = {};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (input[i] / std::gcd(input[i], output[i]) >= INT32_MAX / (output[i] + 1))
      call.fail("pooling {} to {} needs positions past 2^31", to_text(input), to_text(output));
    const AdaptiveWindows& each = windows.emplace_back(x, input[i], output[i]);
    if (!each.tile_the_axis()) y = each.laid_out(y, axes[i], op);
    taps.list.push_back(each.taps);
  }
  y = pool(name, op, y, taps, {}, here);
  for (std::size_t i = 0; op == Op::average_pool && i < axes.size(); ++i) {
    const AdaptiveWindows& each = windows[i];
    if (!each.tile_the_axis()) y = recounted(y, axes[i], each.taps, each.end - each.start);
  }
  return y.as(float_type(x.dtype()));
}

}  // namespace

Tensor max_pool(Tensor x, const Sizes& window, const PoolOptions& options, Here here) {
  return pool("max_pool", Op::max_pool, x, window, options, here);
}

Tensor average_pool(Tensor x, const Sizes& window, const PoolOptions& options, Here here) {
  return pool("average_pool", Op::average_pool, x, window, options, here);
}

Tensor adaptive_max_pool(Tensor x, const Sizes& size, Here here) {
  return adaptive_pool("adaptive_max_pool", Op::max_pool, x, size, here);
}

Tensor adaptive_average_pool(Tensor x, const Sizes& size, Here here) {
  return adaptive_pool("adaptive_average_pool", Op::average_pool, x, size, here);
}

}  // namespace einloom

// A signal is an image of height 1: `ggml_conv_1d` mixes up the examples of a batch in 0.12, and
// `ggml_pool_1d` is missing on most GPUs.
#include "targets/ggml/lowering/windows.h"

#include <algorithm>
#include <bit>

#include "targets/ggml/lowering/arithmetic.h"
#include "targets/ggml/lowering/indexing.h"

namespace einloom::ggml_target {
namespace {

/// What ggml's constructors take of a window: the width, then the height.
struct Pair {
  Pair(const Shape& sizes, int missing)
      : w(static_cast<int>(sizes.back())),
        h(sizes.size() > 1 ? static_cast<int>(sizes[0]) : missing) {}
  int w, h;
};

/// `x` as a dense ggml tensor of `count` images with these spatial axes.
ggml_tensor* images_of(const Value& x, std::int64_t count, const Shape& spatial) {
  const Pair size(spatial, 1);
  return tensor_of(x, {count, x.elements() / count / element_count(spatial), size.h, size.w},
                   Need::dense);
}

Shape image_shape(std::int64_t count, std::int64_t channels, const Shape& spatial) {
  Shape shape = {count, channels};
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  return shape;
}

/// A call of one of ggml's convolutions, or of `ggml_im2col`.
template <class Function, class... Others>
ggml_tensor* slide(Emitter& emitter, Function function, ggml_tensor* kernels, ggml_tensor* images,
                   const ir::Window& window, Others... others) {
  const Pair stride(window.stride, 1);
  const Pair padding(window.padding, 0);
  const Pair dilation(window.dilation, 1);
  return emitter.call(function, kernels, images, stride.w, stride.h, padding.w, padding.h,
                      dilation.w, dilation.h, others...);
}

/// `x[b c spatial...]` as `[groups (b pixels) c/groups]`.
Value pixel_rows(const Value& x, std::int64_t groups) {
  const std::int64_t batch = x.shape[0];
  const std::int64_t channels = x.shape[1] / groups;
  const std::int64_t pixels = x.elements() / batch / x.shape[1];
  return reshape(permute(reshape(x, {batch, groups, channels, pixels}), {1, 0, 3, 2}),
                 {groups, batch * pixels, channels});
}

/// The inverse of `pixel_rows`. The channels stay innermost in memory.
Value from_pixel_rows(const Value& rows, std::int64_t batch, const Shape& spatial) {
  const std::int64_t groups = rows.shape[0];
  const std::int64_t channels = rows.shape[2];
  return reshape(
      permute(reshape(rows, {groups, batch, element_count(spatial), channels}), {1, 0, 3, 2}),
      image_shape(batch, groups * channels, spatial));
}

bool is_pointwise(const ir::Window& window) {
  return std::ranges::max(window.kernel) == 1 && std::ranges::max(window.stride) == 1 &&
         std::ranges::max(window.padding) == 0;
}

/// `[groups (b outputs) (c/groups taps)]`. `weight` gives the shape of a patch, and has its `type`
/// if that is f16.
Value patch_rows(const Value& x, const Value& weight, const ir::Window& window, ggml_type type) {
  if (is_pointwise(window)) return pixel_rows(x, window.groups);
  const std::int64_t batch = x.shape[0];
  const std::int64_t outputs = element_count(window.output());
  ggml_tensor* kernels = images_of(weight, weight.shape[0], window.kernel);
  ggml_tensor* images = images_of(as_f32(x), batch * window.groups, window.input);
  ggml_tensor* patches = slide(*x.emitter, ggml_im2col, kernels, images, window, true, type);
  if (type == GGML_TYPE_F16) x.emitter->explain_rounding(patches, "its image to f16");
  const Value all = value_of(*x.emitter, patches, {batch, window.groups, outputs, patches->ne[0]});
  return reshape(permute(all, {1, 0, 2, 3}), {window.groups, batch * outputs, patches->ne[0]});
}

/// `ggml_conv_2d_direct` never holds all the patches, but is slower than a product, on some GPUs by
/// far, and may round there. An unknown device gets it only for layers with few output channels,
/// since those have the large images.
bool suits_direct_kernel(Value x, const Value& weight, const ir::Window& window, bool exact) {
  constexpr std::int64_t few_channels = 64;
  constexpr std::int64_t most_floats = 1 << 22;  // on the CPU, for a patch and its results
  const Dialect& dialect = x.emitter->dialect();
  if (window.groups > 1 || window.kernel.size() != 2 || dialect.is_gpu()) return false;
  if (!dialect.is_cpu() && (exact || !dialect.may_round() || weight.shape[0] > few_channels))
    return false;
  if (is_pointwise(window) && is_dense(runs_by_axis(x)[1])) return false;
  return weight.elements() / weight.shape[0] + weight.shape[0] <= most_floats;
}

/// `x` along `axis` at `start`, `step` apart, among zeros that make up `size`.
Value among_zeros(const Value& x, int axis, std::int64_t start, std::int64_t step,
                  std::int64_t size) {
  ir::Padding padding = {{Shape(x.shape.size(), 0), Shape(x.shape.size(), 1), x.shape}, x.shape};
  padding.lattice.start[axis] = start;
  padding.lattice.step[axis] = step;
  padding.shape[axis] = size;
  return pad(x, padding, constant(*x.emitter, 0, {}));
}

/// Along one axis, the taps of a window fall into `count` stretches of one stride, `gap` apart.
struct Stretches {
  Stretches(const ir::Window& window, std::size_t axis)
      : gap(window.stride[axis] == 1 ? window.dilation[axis] : 1),
        step(window.dilation[axis] / gap),
        count((window.kernel[axis] - 1) * step / window.stride[axis] + 1) {}
  std::int64_t gap, step, count;
};

/// `taps[n windows kernel c]` gives `[n input c]`: each pixel is the sum of the taps on it.
Value overlapped(const Value& taps, const ir::Window& window, std::size_t axis) {
  const Stretches stretches(window, axis);
  const std::int64_t count = taps.shape[0];
  const std::int64_t windows = taps.shape[1];
  const std::int64_t stride = window.stride[axis];
  const std::int64_t width = stride * taps.shape[3];
  // Output padding, which is less than a stride, may reach past the last window.
  const std::int64_t length =
      std::max(windows + (stretches.count - 1) * stretches.gap,
               divide_up(window.padding[axis] + window.input[axis], stride));
  const Value spread = reshape(among_zeros(taps, 2, 0, stretches.step, stretches.count * stride),
                               {count, windows, stretches.count, width});
  Value sum;
  for (std::int64_t i = 0; i < stretches.count; ++i) {
    const Value stretch = reshape(slice(spread, 2, i, 1), {count, windows, width});
    const Value placed = among_zeros(stretch, 1, i * stretches.gap, 1, length);
    sum = i == 0 ? placed : sum + placed;
  }
  return slice(reshape(sum, {count, length * stride, taps.shape[3]}), 1, window.padding[axis],
               window.input[axis]);
}

Value pooled(const Value& x, ggml_op_pool pooling, const ir::Window& window) {
  const Pair kernel(window.kernel, 1);
  const Pair stride(window.stride, 1);
  const Pair padding(window.padding, 0);
  ggml_tensor* result = x.emitter->call(
      ggml_pool_2d, images_of(as_f32(x), x.shape[0], window.input), pooling, kernel.w, kernel.h,
      stride.w, stride.h, static_cast<float>(padding.w), static_cast<float>(padding.h));
  return value_of(*x.emitter, result, image_shape(x.shape[0], x.shape[1], window.output()));
}

}  // namespace

bool has_resampling_kernel(const ir::Resampling& resampling, const Shape& image) {
  using enum ir::Resampling::Mode;
  if (resampling.size.size() > 2) return false;
  if (resampling.mode == linear || resampling.mode == cubic) return true;
  // To find the nearest pixel ggml divides by the factor, which only a power of 2 does exactly.
  return std::ranges::equal(resampling.size, std::span(image).subspan(2), [](auto to, auto from) {
    return to % from == 0 && std::has_single_bit(static_cast<std::uint64_t>(to / from));
  });
}

bool has_window_kernel(const ir::Node& node) {
  constexpr std::int64_t most_stretches = 32;       // each takes two nodes
  constexpr std::int64_t longest_pooled = 1 << 22;  // ggml finds the size of the result in f32
  const auto* window = std::get_if<ir::Window>(&node.attributes);
  if (window == nullptr) return false;
  const std::size_t axes = window->input.size();
  switch (node.op) {
    case ir::Op::convolution:
    case ir::Op::convolution_weight_gradient: return axes <= 2;
    case ir::Op::transposed_convolution:
      for (std::size_t axis = 0; axis < axes; ++axis) {
        if (Stretches(*window, axis).count > most_stretches) return false;
      }
      return true;
    case ir::Op::max_pool:
    case ir::Op::average_pool: return axes <= 2 && std::ranges::max(window->input) < longest_pooled;
    default: return false;
  }
}

Value convolution(const Value& x, const Value& weight, const ir::Window& window,
                  MatmulOptions options) {
  Emitter& emitter = *x.emitter;
  const std::int64_t batch = x.shape[0];
  const std::int64_t groups = window.groups;
  const bool is_half =
      weight.storage() == GGML_TYPE_F16 && emitter.dialect().may_round() && !options.exact;
  const auto by_kernel = [&](auto function, const Value& typed) {
    ggml_tensor* kernels = images_of(typed, weight.shape[0], window.kernel);
    ggml_tensor* images = images_of(as_f32(x), batch, window.input);
    return value_of(emitter, slide(emitter, function, kernels, images, window),
                    image_shape(batch, weight.shape[0], window.output()));
  };
  if (groups > 1 && groups == x.shape[1] && groups == weight.shape[0]) {
    // The CPU reads the kernels as f32, whatever their type.
    Value y = by_kernel(ggml_conv_2d_dw_direct, as_f32(weight));
    if (emitter.dialect().supports(y.base)) return y;
  }
  if (suits_direct_kernel(x, weight, window, options.exact)) {
    Value y = by_kernel(ggml_conv_2d_direct, is_half ? weight : as_f32(weight));
    if (is_half) emitter.explain_rounding(y.base, "its image to f16");
    return y;
  }
  const Value kernels = ggml_is_quantized(weight.storage()) ? as_f32(weight) : weight;
  const Value patches = patch_rows(x, kernels, window, is_half ? GGML_TYPE_F16 : GGML_TYPE_F32);
  const Value matrices = reshape(kernels, {groups, weight.shape[0] / groups, patches.shape[2]});
  return from_pixel_rows(matmul(patches, matrices, options), batch, window.output());
}

// A product gives each window's taps. ggml's own ops take one example, and no padding or groups.
Value transposed_convolution(const Value& y, const Value& weight, const ir::Window& window,
                             MatmulOptions options) {
  const std::int64_t batch = y.shape[0];
  const std::int64_t groups = window.groups;
  const std::int64_t depth = weight.shape[0] / groups;
  const std::int64_t channels = weight.shape[1];
  std::int64_t taps = element_count(window.kernel);
  const Value matrices =
      reshape(permute(reshape(as_f32(weight), {groups, depth, channels, taps}), {0, 3, 2, 1}),
              {groups, taps * channels, depth});
  Value sums = matmul(pixel_rows(y, groups), matrices, options);
  // From the last axis to the first, [... windows taps kernel inner] becomes [... taps pixels
  // inner].
  std::int64_t inner = channels;
  for (std::size_t axis = window.input.size(); axis-- > 0;) {
    const std::int64_t windows = y.shape[2 + axis];
    const std::int64_t kernel = window.kernel[axis];
    taps /= kernel;
    const std::int64_t outer = sums.elements() / (windows * taps * kernel * inner);
    sums = permute(reshape(sums, {outer, windows, taps, kernel, inner}), {0, 2, 1, 3, 4});
    sums = overlapped(reshape(sums, {outer * taps, windows, kernel, inner}), window, axis);
    inner *= window.input[axis];
  }
  return from_pixel_rows(reshape(sums, {groups, batch * inner / channels, channels}), batch,
                         window.input);
}

Value convolution_weight_gradient(const Value& x, const Value& y, const ir::Window& window) {
  const std::int64_t channels = x.shape[1] / window.groups;
  const Value one_kernel = constant(*x.emitter, 0, image_shape(1, channels, window.kernel));
  const Value patches = permute(patch_rows(x, one_kernel, window, GGML_TYPE_F32), {0, 2, 1});
  return reshape(matmul(permute(pixel_rows(y, window.groups), {0, 2, 1}), patches),
                 image_shape(y.shape[1], channels, window.kernel));
}

Value max_pool(const Value& x, const ir::Window& window) {
  if (x.emitter->dialect().is_export() || x.bounds.is_finite())
    return pooled(x, GGML_OP_POOL_MAX, window).bounded(x.bounds);
  // ggml starts from the lowest float, which stays only in a window of -infinity if the values are
  // halved, and then overflows as it should. An average of magnitudes finds the windows with NaN.
  const Value largest = pooled(x * 0.5, GGML_OP_POOL_MAX, window) * 2;
  const Value has_no_nan = is_number(pooled(apply(ggml_abs, x), GGML_OP_POOL_AVG, window));
  return largest * has_no_nan / has_no_nan;
}

Value average_pool(const Value& x, const ir::Window& window) {
  return pooled(x, GGML_OP_POOL_AVG, window);
}

Value interpolate(const Value& x, const ir::Resampling& resampling) {
  using enum ir::Resampling::Mode;
  std::uint32_t mode = resampling.mode == linear  ? GGML_SCALE_MODE_BILINEAR
                       : resampling.mode == cubic ? GGML_SCALE_MODE_BICUBIC
                                                  : GGML_SCALE_MODE_NEAREST;
  if (resampling.align_corners) mode |= GGML_SCALE_FLAG_ALIGN_CORNERS;
  const Pair size(resampling.size, 1);
  ggml_tensor* images = images_of(as_f32(x), x.shape[0], {x.shape.begin() + 2, x.shape.end()});
  ggml_tensor* result =
      x.emitter->call(ggml_interpolate, images, size.w, size.h, x.shape[1], x.shape[0], mode);
  return value_of(*x.emitter, result, image_shape(x.shape[0], x.shape[1], resampling.size));
}

}  // namespace einloom::ggml_target

// Convolution and pooling, as a gather of every window's pixels or a scatter back to them.
#include <cmath>

#include "base/error.h"
#include "ops/composites.h"

namespace einloom {
namespace {

using ir::Combine;
using ir::Op;

/// Moves between images `[b c spatial...]` and their patches `[outputs taps (b c)]`.
class Patches {
 public:
  Patches(const Tensor& beside, const ir::Window& window)
      : window_(window),
        output_(window.output()),
        batch_(beside.shape()[0]),
        outputs_(element_count(output_)),
        taps_(element_count(window.kernel)),
        pixels_(pixel_of_each_tap(beside)) {}

  Tensor of(Tensor x) const {
    Tensor rows = transposed(reshape(x, {1, batch_ * x.shape()[1], element_count(window_.input)}));
    return reshape(gather_rows(rows, pixels_), {outputs_, taps_, rows.shape()[2]});
  }

  /// The image in which each pixel is the sum of the taps that fall on it.
  Tensor summed(Tensor patches, std::int64_t channels) const {
    const std::int64_t width = batch_ * channels;
    Tensor zeros = literal(patches, 0, {DType::f32, {1, element_count(window_.input), width}});
    Tensor rows = reshape(patches, {1, outputs_ * taps_, width});
    return image(scatter_rows(zeros, pixels_, rows, Combine::sum), channels, window_.input);
  }

  /// Patches in which padding never is the largest.
  Tensor for_maximum(Tensor x) const { return where(is_padding(), -INFINITY, of(x)); }

  /// `[b c output...]` as `[outputs 1 (b c)]`, and back.
  Tensor per_window(Tensor y) const {
    return permute(reshape(y, {batch_ * y.shape()[1], 1, outputs_}), {2, 1, 0});
  }
  Tensor pooled(Tensor per_window, std::int64_t channels) const {
    return image(per_window, channels, output_);
  }

  // A convolution is a product of three matrices for each group: patches [(outputs b) (c taps)],
  // weights [o (c taps)] and results [(outputs b) o].

  Tensor patch_matrix(Tensor x) const {
    const std::int64_t channels = x.shape()[1] / groups();
    Tensor split = reshape(of(x), {outputs_, taps_, batch_, groups(), channels});
    return reshape(permute(split, {3, 0, 2, 4, 1}),
                   {groups(), outputs_ * batch_, channels * taps_});
  }

  Tensor from_patch_matrix(Tensor matrix) const {
    const std::int64_t channels = matrix.shape()[2] / taps_;
    Tensor split = reshape(matrix, {groups(), outputs_, batch_, channels, taps_});
    return summed(permute(split, {1, 4, 2, 0, 3}), groups() * channels);
  }

  Tensor weight_matrix(Tensor weight) const {
    return reshape(weight, {groups(), weight.shape()[0] / groups(), weight.shape()[1] * taps_});
  }

  Tensor from_weight_matrix(Tensor matrix) const {
    Shape shape = {groups() * matrix.shape()[1], matrix.shape()[2] / taps_};
    shape.insert(shape.end(), window_.kernel.begin(), window_.kernel.end());
    return reshape(matrix, shape);
  }

  Tensor result_matrix(Tensor y) const {
    Tensor split = reshape(per_window(y), {outputs_ * batch_, groups(), y.shape()[1] / groups()});
    return permute(split, {1, 0, 2});
  }

  Tensor from_result_matrix(Tensor matrix) const {
    return pooled(permute(matrix, {1, 0, 2}), groups() * matrix.shape()[2]);
  }

  std::int64_t taps() const { return taps_; }
  Shape shape(std::int64_t channels) const { return {outputs_, taps_, batch_ * channels}; }
  Tensor is_padding() const { return reshape(pixels_ < 0, {outputs_, taps_, 1}); }

 private:
  std::int64_t groups() const { return window_.groups; }

  /// i32[1 (outputs taps)], with -1 for padding, which gathers zeros and scatters nothing.
  Tensor pixel_of_each_tap(const Tensor& beside) const {
    const int axes = static_cast<int>(output_.size());
    Shape shape = output_;
    shape.insert(shape.end(), window_.kernel.begin(), window_.kernel.end());
    Tensor pixel;
    Tensor inside;
    for (int i = 0; i < axes; ++i) {
      Tensor position = positions_along(beside, shape, i) * window_.stride[i] +
                        positions_along(beside, shape, axes + i) * window_.dilation[i] -
                        window_.padding[i];
      Tensor within = position >= 0 && position < window_.input[i];
      pixel = i == 0 ? position : pixel * window_.input[i] + position;
      inside = i == 0 ? within : inside && within;
    }
    return reshape(where(inside, pixel, -1), {1, outputs_ * taps_});
  }

  /// Elements in the order `[spatial... b c]` as `[b c spatial...]`.
  Tensor image(Tensor rows, std::int64_t channels, const Shape& spatial) const {
    Shape shape = {batch_, channels};
    shape.insert(shape.end(), spatial.begin(), spatial.end());
    return reshape(transposed(reshape(rows, {element_count(spatial), batch_ * channels})), shape);
  }

  ir::Window window_;
  Shape output_;
  std::int64_t batch_, outputs_, taps_;
  Tensor pixels_;
};

Tensor max_pool_gradient(const Patches& patches, Tensor x, Tensor gradient) {
  Tensor values = patches.for_maximum(x);
  // NOLINTNEXTLINE(misc-redundant-expression): true for NaN
  Tensor is_largest = values == reduce(values, Combine::max, {1}) || values != values;
  Tensor tap = positions_along(x, values.shape(), 1);
  Tensor first =
      reduce(where(is_largest && !patches.is_padding(), tap, patches.taps()), Combine::min, {1});
  return patches.summed(where(tap == first, patches.per_window(gradient), 0), x.shape()[1]);
}

}  // namespace

Tensor window_body(Op op, Tensors inputs, const ir::Window& window) {
  const Tensor& x = inputs[0];
  const std::int64_t channels = x.shape()[1];
  const Patches patches(x, window);
  const auto taps = static_cast<double>(patches.taps());
  switch (op) {
    case Op::convolution:
      return patches.from_result_matrix(
          matmul(patches.patch_matrix(x), patches.weight_matrix(inputs[1])));
    case Op::transposed_convolution:
      return patches.from_patch_matrix(
          matmul(patches.result_matrix(x), transposed(patches.weight_matrix(inputs[1]))));
    case Op::convolution_weight_gradient:
      return patches.from_weight_matrix(matmul(transposed(patches.result_matrix(inputs[1])),
                                               transposed(patches.patch_matrix(x))));
    case Op::max_pool:
      return patches.pooled(reduce(patches.for_maximum(x), Combine::max, {1}), channels);
    case Op::max_pool_gradient: return max_pool_gradient(patches, x, inputs[1]);
    case Op::average_pool:
      return patches.pooled(reduce(patches.of(x), Combine::sum, {1}) / taps, channels);
    case Op::average_pool_gradient:
      return patches.summed(expand(patches.per_window(x) / taps, patches.shape(channels)),
                            channels);
    default: fail_internally("not an op with a window");
  }
}

}  // namespace einloom

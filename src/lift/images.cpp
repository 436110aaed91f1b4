// Convolution, its patches, pooling and resampling. ggml lists sizes as width, then height.
#include <algorithm>
#include <cmath>
#include <limits>

#include "lift/rule.h"
#include "ops/interpolation.h"

namespace einloom::lift {
namespace {

/// As in ggml, whose division rounds a small lack of room up to one window.
std::int64_t window_count(const Operands& x, const Slide& slide) {
  x.require(slide.stride > 0 && slide.dilation > 0 && slide.padding >= 0 &&
                slide.kernel <= std::numeric_limits<std::int32_t>::max(),
            "a positive kernel, stride and dilation");
  const std::int64_t count = slide.room() / slide.stride + 1;
  x.require(count > 0, "a kernel that fits the padded input");
  return count;
}

/// The place of each tap of each window, on `axis` and `axis + 2` of four.
Tensor taps_of(const Operands& x, const Slide& slide, int axis) {
  x.require(slide.kernel > 0, "a positive kernel");
  const std::int64_t count = window_count(x, slide);
  return x.counting(count, axis) * slide.stride - slide.padding +
         x.counting(slide.kernel, axis + 2) * slide.dilation;
}

/// The windows over images `[b c height width]`, as patches `[b c rows columns taps]`. Unlike
/// einloom's own pooling, ggml's takes any padding.
class Windows {
 public:
  Windows(const Operands& x, const Sliding& sliding)
      : x_(x), height_(sliding.down.input), width_(sliding.across.input) {
    Tensor row = taps_of(x, sliding.down, 0);
    Tensor column = taps_of(x, sliding.across, 1);
    Tensor inside = row >= 0 && row < height_ && column >= 0 && column < width_;
    pixels_ =
        reshape(where(inside, row * width_ + column, -1),
                {row.shape()[0], column.shape()[1], sliding.down.kernel * sliding.across.kernel});
  }

  /// `[rows columns taps]`.
  const Shape& shape() const { return pixels_.shape(); }
  Tensor inside() const { return pixels_ >= 0; }

  /// With zeros for padding.
  Tensor patches(Tensor images) const {
    return take(reshape(images, {images.shape()[0], images.shape()[1], -1}), pixels_, 2, unchecked);
  }

  /// With padding that is never the largest.
  Tensor candidates(Tensor images) const {
    return where(inside(), patches(images), std::numeric_limits<float>::lowest());
  }

  /// ggml's search starts from the lowest float, and so never gives -infinity.
  Tensor largest(Tensor images) const {
    return maximum(max(candidates(images), 4), std::numeric_limits<float>::lowest());
  }

  /// The images in which each pixel is the sum of the taps that fall on it.
  Tensor summed(Tensor patches) const {
    const std::int64_t batch = patches.shape()[0];
    const std::int64_t channels = patches.shape()[1];
    Tensor sums = scatter_reduce(
        x_.filled(0, {batch, channels, height_ * width_}), reshape(pixels_, {1, 1, -1}),
        reshape(patches, {batch, channels, -1}), 2, {.ignore_out_of_range = true});
    return reshape(sums, {batch, channels, height_, width_});
  }

 private:
  const Operands& x_;
  std::int64_t height_, width_;
  Tensor pixels_;
};

/// Whether IM2COL has its one-dimensional form, with images `[1 b c width]`.
bool is_flat(const Operands& x) { return x.integer(6) != 1; }

Sliding sliding_of_columns(const Operands& x, const Shape& input, const Shape& kernel) {
  const Slide across = {input[3], kernel[3], x.integer(0), x.integer(2), x.integer(4)};
  if (is_flat(x)) return {{input[1], input[2], 1, input[3]}, {}, across};
  return {input, {input[2], kernel[2], x.integer(1), x.integer(3), x.integer(5)}, across};
}

/// IM2COL's windows.
struct Columns {
  Columns(const Operands& x, const Sliding& sliding)
      : flat(is_flat(x)), images(sliding.images), windows(x, sliding) {}

  Shape shape() const {
    const Shape& grid = windows.shape();
    const std::int64_t width = images[1] * grid[2];
    return flat ? Shape{1, images[0], grid[1], width} : Shape{images[0], grid[0], grid[1], width};
  }

  bool flat;
  Shape images;
  Windows windows;
};

Tensor image_to_columns(const Operands& x) {
  const Columns columns(x, lift::sliding_of_columns(x));
  Tensor patches = columns.windows.patches(reshape(x[1], columns.images));
  return reshape(permute(patches, {0, 2, 3, 1, 4}), columns.shape());
}

Tensor image_to_columns_back(const Operands& x) {
  const Columns columns(x, sliding_of_columns(x, x.shape(), x[1].shape()));
  x.require(x[0].shape() == columns.shape(), "a gradient for each patch");
  const Shape& grid = columns.windows.shape();
  Tensor patches = reshape(x[0], {columns.images[0], grid[0], grid[1], columns.images[1], grid[2]});
  return reshape(columns.windows.summed(permute(patches, {0, 3, 1, 2, 4})), x.shape());
}

/// The parameters are strides, paddings and dilations, each from the width outwards. Unlike
/// einloom's, ggml's kernel may be empty, and its only window may reach past the padding.
Tensor convolved(const Operands& x, Tensor images, Tensor kernels, std::int64_t groups = 1) {
  const int axes = images.rank() - 2;
  ConvolutionOptions options{.groups = groups};
  options.stride.list = options.padding.list = options.dilation.list = Shape(axes);
  Shape shape = {images.size(0), kernels.size(0)};
  std::vector<Margin> overhangs;
  for (int axis = 0; axis < axes; ++axis) {
    const int word = axes - 1 - axis;
    const Slide slide = {images.size(2 + axis), kernels.size(2 + axis), x.integer(word),
                         x.integer(axes + word), x.integer(2 * axes + word)};
    shape.push_back(window_count(x, slide));
    overhangs.push_back({0, slide.fits() ? 0 : -slide.room()});
    options.stride.list[axis] = slide.stride;
    options.padding.list[axis] = slide.padding;
    options.dilation.list[axis] = slide.dilation;
  }
  if (type_of(kernels).elements() == 0) return x.filled(0, shape);
  if (std::ranges::any_of(overhangs, &Margin::after)) images = pad(images, overhangs);
  return convolution(images, kernels, {}, options);
}

/// The 3D ops keep channels and batch on one axis. This gives `[b c depth height width]`.
Tensor volumes(const Operands& x, std::size_t source) {
  const Shape& shape = x[source].shape();
  x.require(x.integer(9) > 0, "at least one channel");
  return reshape(x[source],
                 {x.quotient(shape[0], x.integer(9)), x.integer(9), shape[1], shape[2], shape[3]});
}

Tensor volume_to_columns(const Operands& x) {
  Tensor patches = volumes(x, 1);
  // From the width outwards, each axis becomes two: the windows and their taps.
  for (int word = 0; word < 3; ++word) {
    const Slide slide = {x[1].shape()[3 - word], x[0].shape()[3 - word], x.integer(word),
                         x.integer(3 + word), x.integer(6 + word)};
    Tensor taps = taps_of(x, slide, 0);
    patches = take(patches, reshape(taps, {taps.shape()[0], slide.kernel}), 4 - word, unchecked);
  }
  const Shape s = patches.shape();
  return reshape(permute(patches, {0, 2, 4, 6, 1, 3, 5, 7}),
                 {s[0] * s[2], s[4], s[6], s[1] * s[3] * s[5] * s[7]});
}

Tensor convolved_volumes(const Operands& x) {
  Tensor y = convolved(x, volumes(x, 1), volumes(x, 0));
  const Shape& s = y.shape();
  x.require(s[0] == x.integer(10) && s[1] == x.integer(11), "the batch and channels that it names");
  return reshape(y, {s[0] * s[1], s[2], s[3], s[4]});
}

// columns[1 1 t c*k] give [1 1 c width]: the adjoint of cutting a signal into windows.
Tensor columns_to_signal(const Operands& x) {
  const Shape& shape = x[0].shape();
  const std::int64_t channels = x.integer(1);
  x.require(channels > 0, "at least one channel");
  const std::int64_t kernel = x.quotient(shape[3], channels);
  const std::int64_t width = (shape[2] - 1) * x.integer(0) + kernel - 2 * x.integer(2);
  x.require(x.shape() == Shape{1, 1, channels, width}, "a result as wide as its windows reach");
  const Windows windows(x,
                        {{1, channels, 1, width}, {}, {width, kernel, x.integer(0), x.integer(2)}});
  Tensor patches = permute(reshape(x[0], {1, shape[2], channels, kernel}), {0, 2, 1, 3});
  return reshape(windows.summed(patches), x.shape());
}

Tensor transposed_convolution_1d(const Operands& x) {
  const auto without_first = [](Tensor t) {
    return reshape(t, {t.shape()[1], t.shape()[2], t.shape()[3]});
  };
  x.require(x.integer(1) == 0 && x.integer(2) == 1, "no padding and no dilation");
  Tensor y = transposed_convolution(without_first(x[1]), without_first(x[0]), {},
                                    {.stride = x.integer(0)});
  return reshape(y, {1, y.shape()[0], y.shape()[1], y.shape()[2]});
}

// In one dimension the mean leaves padding out; in two it counts it as zeros.
Tensor pool_1d(const Operands& x) {
  const Windows windows(x, sliding_of_pool_1d(x));
  if (pools_largest(x)) return windows.largest(x[0]);
  return sum(windows.patches(x[0]), 4) / maximum(sum(windows.inside().as(DType::f32), 2), 1);
}

Tensor pool_2d(const Operands& x) {
  const Windows windows(x, sliding_of_pool_2d(x, x[0].shape()));
  return pools_largest(x) ? windows.largest(x[0]) : mean(windows.patches(x[0]), 4);
}

Tensor pool_2d_back(const Operands& x) {
  const Shape& input = x.like_result(1).shape();
  const Windows windows(x, sliding_of_pool_2d(x, input));
  const Shape& grid = windows.shape();
  x.require(x[0].shape() == Shape{input[0], input[1], grid[0], grid[1]},
            "a gradient for each window");
  Tensor gradient = expand(reshape(x[0], {input[0], input[1], grid[0], grid[1], 1}),
                           {input[0], input[1], grid[0], grid[1], grid[2]});
  if (!pools_largest(x)) return windows.summed(gradient / grid[2]);
  Tensor winner = argmax(windows.candidates(x[1]), 4, {.keepdims = true});
  return windows.summed(where(x.counting(grid[2], 4, 5) == winner, gradient, 0));
}

/// UPSCALE along one axis. Places are worked out in f32, as ggml does: which pixel is nearest
/// depends on that rounding.
class Resampling {
 public:
  Resampling(const Operands& x, int axis)
      : x_(x), axis_(axis), from_(x[0].shape()[axis]), to_(x.shape()[axis]) {
    x.require(from_ > 0 && to_ > 0 && mode() <= bicubic, "pixels and a known mode");
    const bool corners = axis >= 2 && (x.integer(0) & align_corners) != 0;
    const std::int64_t ends = corners && from_ > 1 && to_ > 1 ? 1 : 0;
    factor_ = static_cast<float>(to_ - ends) / static_cast<float>(from_ - ends);
    centre_ = corners ? 0 : 0.5F;
  }

  Tensor operator()(Tensor images) const {
    if (axis_ < 2 || mode() == nearest) {
      if (from_ == to_) return images;
      std::vector<double> picks(to_);
      for (std::int64_t i = 0; i < to_; ++i) picks[i] = std::trunc(static_cast<float>(i) / factor_);
      return take(images, x_.constant(DType::i32, {to_}, picks), axis_, unchecked);
    }
    x_.require(from_ <= (1 << 26) / to_, "smaller images");
    std::vector<double> weights(to_ * from_);
    for (std::int64_t i = 0; i < to_; ++i) {
      const float place = (static_cast<float>(i) + centre_) / factor_ - centre_;
      weigh(place, std::span(weights).subspan(i * from_, from_));
    }
    const Rows rows(images, {axis_});
    Tensor blended = linear(rows.rows(), x_.constant(DType::f32, {to_, from_}, weights));
    return axis_ == 3 ? blended : transposed(blended);
  }

 private:
  enum { nearest, bilinear, bicubic, align_corners = 1 << 8, antialias = 1 << 9 };

  std::int64_t mode() const { return x_.integer(0) & 0xff; }

  /// The share of each source pixel in the value at `place`.
  void weigh(double place, std::span<double> weights) const {
    if ((x_.integer(0) & antialias) != 0) return weigh_widely(place, weights);
    const int reach = mode() == bicubic ? 2 : 1;
    const auto left = static_cast<std::int64_t>(std::floor(place));
    for (std::int64_t pixel = left + 1 - reach; pixel <= left + reach; ++pixel) {
      const double distance = std::abs(static_cast<double>(pixel) - place);
      const double cubic =
          distance < 1 ? inner_cubic_weight(distance) : outer_cubic_weight(distance);
      weights[std::clamp<std::int64_t>(pixel, 0, from_ - 1)] +=
          mode() == bicubic ? cubic : 1 - distance;
    }
  }

  /// A triangle that is at least as wide as one pixel of the result.
  void weigh_widely(double place, std::span<double> weights) const {
    const double reach = std::max(1.0F, 1 / factor_);
    const double end = std::trunc(place + reach + 2 * centre_);
    double total = 0;
    for (std::int64_t pixel = 0; pixel < from_ && static_cast<double>(pixel) < end; ++pixel) {
      weights[pixel] = std::max(0.0, 1 - std::abs(static_cast<double>(pixel) - place) / reach);
      total += weights[pixel];
    }
    for (double& weight : weights) weight = total > 0 ? weight / total : 0;
  }

  const Operands& x_;
  int axis_;
  std::int64_t from_, to_;
  float factor_ = 1, centre_ = 0;
};

Tensor resampled(const Operands& x) {
  Tensor images = x[0];
  for (int axis = 0; axis < 4; ++axis) images = Resampling(x, axis)(images);
  return images;
}

constexpr Rule image_table[] = {
    {"IM2COL", image_to_columns},
    {"IM2COL_BACK", image_to_columns_back},
    {"IM2COL_3D", volume_to_columns},
    {"COL2IM_1D", columns_to_signal},
    {"CONV_3D", convolved_volumes},
    {"CONV_2D", [](const Operands& x) { return convolved(x, x[1], x[0]); }},
    {"CONV_2D_DW", [](const Operands& x) { return convolved(x, x[1], x[0], x[1].shape()[1]); }},
    {"CONV_TRANSPOSE_1D", transposed_convolution_1d},
    {"CONV_TRANSPOSE_2D",
     [](const Operands& x) {
       return transposed_convolution(x[1], x[0], {}, {.stride = x.integer(0)});
     }},
    {"POOL_1D", pool_1d},
    {"POOL_2D", pool_2d},
    {"POOL_2D_BACK", pool_2d_back},
    {"UPSCALE", resampled},
};

}  // namespace

Sliding sliding_of_columns(const Operands& x) {
  return sliding_of_columns(x, x[1].shape(), x[0].shape());
}

Sliding sliding_of_pool_1d(const Operands& x) {
  const Shape& input = x[0].shape();
  return {input, {.input = input[2]}, {input[3], x.integer(1), x.integer(2), x.integer(3)}};
}

Sliding sliding_of_pool_2d(const Operands& x, const Shape& input) {
  return {input,
          {input[2], x.integer(2), x.integer(4), x.integer(6)},
          {input[3], x.integer(1), x.integer(3), x.integer(5)}};
}

bool pools_largest(const Operands& x) {
  x.require(x.integer(0) == 0 || x.integer(0) == 1, "a known kind of pooling");
  return x.integer(0) == 0;
}

std::span<const Rule> image_rules() { return image_table; }

}  // namespace einloom::lift

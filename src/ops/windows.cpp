// Convolution and pooling.
#include <einloom/layers.h>

#include <algorithm>

#include "ops/primitives.h"

namespace einloom {
namespace {

using ir::Op;

// Keeps the arithmetic on windows, and the positions within an image, far from overflow.
constexpr std::int64_t max_window_size = 1 << 20;

Shape spatial_axes(const Call& call, std::string_view what, const Tensor& x) {
  call.check(x);
  if (x.rank() < 3 || x.rank() > 5) {
    call.fail("{} must have two leading axes and one to three spatial ones, but is {}", what,
              to_text(x));
  }
  return {x.shape().begin() + 2, x.shape().end()};
}

Shape per_axis(const Call& call, std::string_view what, const Shape& given, std::size_t axes,
               std::int64_t least) {
  if (given.size() != 1 && given.size() != axes) {
    call.fail("the {} {} does not fit {} spatial axes", what, to_text(given), axes);
  }
  if (std::ranges::min(given) < least || std::ranges::max(given) > max_window_size) {
    call.fail("the {} {} must be between {} and 2^20", what, to_text(given), least);
  }
  return given.size() == axes ? given : Shape(axes, given[0]);
}

void check_fits(const Call& call, const ir::Window& window) {
  for (std::size_t i = 0; i < window.input.size(); ++i) {
    const std::int64_t reach = (window.kernel[i] - 1) * window.dilation[i] + 1;
    if (window.input[i] < 1 || reach > window.input[i] + 2 * window.padding[i]) {
      call.fail("a window of {} with dilation {} does not fit an image of {} with padding {}",
                to_text(window.kernel), to_text(window.dilation), to_text(window.input),
                to_text(window.padding));
    }
  }
}

/// The window of a convolution, with the spatial axes of `x` as its input.
ir::Window convolution_window(const Call& call, const Tensor& x, const Tensor& weight,
                              const ConvolutionOptions& options) {
  const Shape input = spatial_axes(call, "x", x);
  const Shape kernel = spatial_axes(call, "the weight", weight);
  if (kernel.size() != input.size()) {
    call.fail("x and the weight must have the same rank, but are {} and {}", to_text(x),
              to_text(weight));
  }
  if (options.groups < 1 || options.groups > max_window_size) {
    call.fail("{} groups must be between 1 and 2^20", options.groups);
  }
  return {.input = input,
          .kernel = per_axis(call, "kernel", kernel, input.size(), 1),
          .stride = per_axis(call, "stride", options.stride.list, input.size(), 1),
          .padding = per_axis(call, "padding", options.padding.list, input.size(), 0),
          .dilation = per_axis(call, "dilation", options.dilation.list, input.size(), 1),
          .groups = options.groups};
}

Fingerprint fingerprint_of(const ConvolutionOptions& options) {
  return Fingerprint(options.stride, options.padding, options.dilation, options.groups,
                     options.output_padding);
}

Tensor convolve(const Call& call, Op op, Tensor x, Tensor weight, Tensor bias, ir::Window window) {
  check_fits(call, window);
  DType dtype = promote(x.dtype(), weight.dtype());
  Tensor y = call.builder().add(op, {x.as(DType::f32), weight.as(DType::f32)}, std::move(window));
  if (bias.defined()) {
    call.check(bias);
    const std::int64_t channels = y.shape()[1];
    if (bias.shape() != Shape{channels})
      call.fail("the bias must be [{}], not {}", channels, to_text(bias));
    Shape aligned(y.rank(), 1);
    aligned[1] = channels;
    y = y + reshape(bias, aligned);
    dtype = promote(dtype, bias.dtype());
  }
  return y.as(float_type(dtype));
}

Tensor pool(const Call& call, Op op, Tensor x, const Sizes& size, const PoolOptions& options) {
  const Shape input = spatial_axes(call, "x", x);
  ir::Window window{
      .input = input,
      .kernel = per_axis(call, "window", size.list, input.size(), 1),
      .stride = per_axis(call, "stride", options.stride.value_or(size).list, input.size(), 1),
      .padding = per_axis(call, "padding", options.padding.list, input.size(), 0),
      .dilation = Shape(input.size(), 1)};
  for (std::size_t i = 0; i < input.size(); ++i) {
    if (2 * window.padding[i] > window.kernel[i]) {
      call.fail("the padding {} is more than half the window {}", to_text(window.padding),
                to_text(window.kernel));
    }
  }
  check_fits(call, window);
  return call.builder().add(op, {x.as(DType::f32)}, std::move(window)).as(float_type(x.dtype()));
}

}  // namespace

Tensor convolution(Tensor x, Tensor weight, Tensor bias, const ConvolutionOptions& options,
                   Here here) {
  const Call call(x, "convolution", here, weight, bias, fingerprint_of(options));
  if (std::ranges::any_of(options.output_padding.list, [](auto size) { return size != 0; })) {
    call.fail("only transposed_convolution takes an output padding");
  }
  return convolve(call, Op::convolution, x, weight, bias,
                  convolution_window(call, x, weight, options));
}

Tensor transposed_convolution(Tensor x, Tensor weight, Tensor bias,
                              const ConvolutionOptions& options, Here here) {
  const Call call(x, "transposed_convolution", here, weight, bias, fingerprint_of(options));
  // The window is that of the convolution which maps the result back to `x`.
  ir::Window window = convolution_window(call, x, weight, options);
  const Shape extra =
      per_axis(call, "output padding", options.output_padding.list, window.input.size(), 0);
  for (std::size_t i = 0; i < extra.size(); ++i) {
    if (extra[i] >= window.stride[i]) {
      call.fail("the output padding {} must be less than the stride {}", to_text(extra),
                to_text(window.stride));
    }
    window.input[i] = (window.input[i] - 1) * window.stride[i] - 2 * window.padding[i] +
                      (window.kernel[i] - 1) * window.dilation[i] + 1 + extra[i];
  }
  return convolve(call, Op::transposed_convolution, x, weight, bias, std::move(window));
}

Tensor max_pool(Tensor x, const Sizes& window, const PoolOptions& options, Here here) {
  return pool({x, "max_pool", here, window, options.stride, options.padding}, Op::max_pool, x,
              window, options);
}

Tensor average_pool(Tensor x, const Sizes& window, const PoolOptions& options, Here here) {
  return pool({x, "average_pool", here, window, options.stride, options.padding}, Op::average_pool,
              x, window, options);
}

}  // namespace einloom

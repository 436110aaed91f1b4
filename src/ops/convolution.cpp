// Convolutions.
#include <einloom/layers.h>

#include <algorithm>

#include "ops/windows.h"

namespace einloom {
namespace {

using ir::Op;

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

}  // namespace einloom

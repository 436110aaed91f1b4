// Convolution and its two gradients, by oneDNN, on channels-last images.
#include <optional>

#include "targets/cpu/kernel.h"
#include "targets/cpu/onednn.h"

namespace einloom::cpu {
namespace {

using Descriptor = dnnl::memory::desc;
using ir::Op;

/// The three tensors of a convolution, whichever of them the call computes.
struct Operands {
  const plan::View& x;
  const plan::View& weight;
  const plan::View& y;
};

Operands operands_of(const plan::Call& call) {
  const plan::View& result = call.results[0];
  if (call.op == Op::convolution) return {call.inputs[0], call.inputs[1], result};
  if (call.op == Op::transposed_convolution) return {result, call.inputs[1], call.inputs[0]};
  return {call.inputs[0], result, call.inputs[1]};
}

Descriptor image_descriptor(const Shape& shape) {
  using Tag = dnnl::memory::format_tag;
  const std::array tags = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
  return {shape, dnnl::memory::data_type::f32, tags.at(shape.size() - 3)};
}

Descriptor weight_descriptor(Shape shape, std::int64_t groups) {
  if (groups > 1) {
    shape[0] /= groups;
    shape.insert(shape.begin(), groups);
  }
  return float_descriptor(shape, row_major_strides(shape));
}

/// With the weights in whatever layout oneDNN likes best.
dnnl::primitive_desc describe(const plan::Call& call, const Descriptor& plain_weight) {
  const auto& window = std::get<ir::Window>(call.attributes);
  const Descriptor x = image_descriptor(operands_of(call).x.shape);
  const Descriptor y = image_descriptor(operands_of(call).y.shape);
  const Descriptor weight(plain_weight.get_dims(), plain_weight.get_data_type(),
                          dnnl::memory::format_tag::any);
  Shape gaps = window.dilation;
  for (std::int64_t& gap : gaps) --gap;

  const auto direct = dnnl::algorithm::convolution_direct;
  dnnl::convolution_forward::primitive_desc forward(
      onednn_engine(), dnnl::prop_kind::forward_training, direct, x, weight, y, window.stride, gaps,
      window.padding, window.padding, onednn_attributes());
  if (call.op == Op::convolution) return forward;
  if (call.op == Op::transposed_convolution) {
    return dnnl::convolution_backward_data::primitive_desc(
        onednn_engine(), direct, x, weight, y, window.stride, gaps, window.padding, window.padding,
        forward, onednn_attributes());
  }
  return dnnl::convolution_backward_weights::primitive_desc(
      onednn_engine(), direct, x, weight, y, window.stride, gaps, window.padding, window.padding,
      forward, onednn_attributes());
}

Primitive reorder(const Descriptor& from, const Descriptor& to) {
  return {dnnl::reorder::primitive_desc(onednn_engine(), from, onednn_engine(), to,
                                        onednn_attributes()),
          {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

class ConvolutionKernel final : public Kernel {
 public:
  ConvolutionKernel(const plan::Call& call, const Environment& environment)
      : computes_weight_(call.op == Op::convolution_weight_gradient),
        x_(environment.address(operands_of(call).x)),
        weight_(environment.address(operands_of(call).weight)),
        y_(environment.address(operands_of(call).y)) {
    const Descriptor plain = weight_descriptor(operands_of(call).weight.shape,
                                               std::get<ir::Window>(call.attributes).groups);
    const dnnl::primitive_desc description = describe(call, plain);
    const Descriptor blocked =
        computes_weight_ ? description.diff_weights_desc() : description.weights_desc();
    reorder_ = computes_weight_ ? reorder(blocked, plain) : reorder(plain, blocked);
    convolve_ = Primitive(description,
                          {call.op == Op::transposed_convolution ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
                           computes_weight_ ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
                           call.op == Op::convolution ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST});
    blocked_weight_ = reserve(blocked.get_size());
    library_scratch_ = reserve(std::max(reorder_->scratch_bytes(), convolve_->scratch_bytes()));
  }

  void run(Share share) override {
    std::byte* blocked = share.scratch + blocked_weight_;
    std::byte* scratch = share.scratch + library_scratch_;
    if (!computes_weight_) reorder_->run({weight_, blocked}, scratch);
    convolve_->run({x_, blocked, y_}, scratch);
    if (computes_weight_) reorder_->run({blocked, weight_}, scratch);
  }

 private:
  bool computes_weight_;
  std::byte *x_, *weight_, *y_;
  std::optional<Primitive> reorder_, convolve_;
  std::size_t blocked_weight_ = 0, library_scratch_ = 0;
};

}  // namespace

KernelPtr make_convolution(const plan::Call& call, const Environment& environment) {
  return std::make_unique<ConvolutionKernel>(call, environment);
}

}  // namespace einloom::cpu

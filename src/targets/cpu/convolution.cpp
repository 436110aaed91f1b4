// Convolution and its two gradients, by oneDNN, on channels-last images.
#include "targets/cpu/kernel.h"
#include "targets/cpu/onednn.h"
#include "targets/cpu/threads.h"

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

Descriptor image_descriptor(Shape shape, std::int64_t images) {
  shape[0] = images;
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

/// For a batch of `images`. The layout of `weight` may be left to oneDNN.
dnnl::primitive_desc describe(const plan::Call& call, std::int64_t images,
                              const Descriptor& weight) {
  const auto& window = std::get<ir::Window>(call.attributes);
  const Descriptor x = image_descriptor(operands_of(call).x.shape, images);
  const Descriptor y = image_descriptor(operands_of(call).y.shape, images);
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

/// oneDNN divides the work among the threads, unless an epilogue wants the images while they are in
/// the cache: then each share convolves its own, a few at a time.
class ConvolutionKernel final : public Kernel {
 public:
  ConvolutionKernel(const plan::Call& call, const Environment& environment)
      : computes_weight_(call.op == Op::convolution_weight_gradient),
        x_(environment.address<float>(operands_of(call).x)),
        weight_(environment.address<float>(operands_of(call).weight)),
        y_(environment.address<float>(operands_of(call).y)),
        images_(operands_of(call).x.shape[0]),
        x_size_(element_count(operands_of(call).x.shape) / images_),
        y_size_(element_count(operands_of(call).y.shape) / images_),
        chunk_(images_) {
    if (environment.wants_rows) divide_images(call, environment.threads);
    const ThreadLimit limit(by_images_ ? 1 : environment.threads);
    const Descriptor plain = weight_descriptor(operands_of(call).weight.shape,
                                               std::get<ir::Window>(call.attributes).groups);
    const dnnl::primitive_desc description = describe(
        call, chunk_, {plain.get_dims(), plain.get_data_type(), dnnl::memory::format_tag::any});
    const Descriptor blocked =
        computes_weight_ ? description.diff_weights_desc() : description.weights_desc();
    for (int share = 0; share < shares(); ++share) {
      reorders_.push_back(computes_weight_ ? reorder(blocked, plain) : reorder(plain, blocked));
      convolutions_.push_back(
          {description,
           {call.op == Op::transposed_convolution ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
            computes_weight_ ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
            call.op == Op::convolution ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST}});
    }
    blocked_weight_ = reserve(blocked.get_size());
    library_scratch_ =
        reserve(std::max(reorders_[0].scratch_bytes(), convolutions_[0].scratch_bytes()));
  }

  std::int64_t rows() const override { return by_images_ ? images_ / chunk_ : 0; }

  void run(Share share) override {
    std::byte* blocked = share.scratch + blocked_weight_;
    std::byte* scratch = share.scratch + library_scratch_;
    if (!computes_weight_) reorders_[share.index].run({weight_, blocked}, scratch);
    const Range mine = share.of(images_ / chunk_);
    for (std::int64_t chunk = mine.begin; chunk < mine.end; ++chunk) {
      const std::int64_t first = chunk * chunk_;
      convolutions_[share.index].run({x_ + first * x_size_, blocked, y_ + first * y_size_},
                                     scratch);
      if (share.consumer != nullptr) share.consumer->consume(chunk + 1 - mine.begin);
    }
    if (computes_weight_) reorders_[share.index].run({blocked, weight_}, scratch);
  }

 private:
  void divide_images(const plan::Call& call, int threads) {
    constexpr std::int64_t cached_values = 64 << 10;
    constexpr std::int64_t least_chunks_of_a_share = 8;   // so that the shares come out even
    constexpr std::int64_t least_chunk_values = 4 << 10;  // which repay a call of oneDNN
    const std::int64_t size = x_size_ + y_size_;
    std::int64_t chunk =
        std::min(cached_values / size, images_ / (least_chunks_of_a_share * threads));
    while (chunk > 1 && images_ % chunk != 0) --chunk;
    by_images_ = chunk * size >= least_chunk_values &&
                 element_count(operands_of(call).weight.shape) <= cached_values;
    if (!by_images_) return;
    chunk_ = chunk;
    divide_into(threads);
  }

  bool computes_weight_;
  float *x_, *weight_, *y_;
  std::int64_t images_, x_size_, y_size_;
  std::int64_t chunk_;  // the images of one call, which make a row
  bool by_images_ = false;
  std::vector<Primitive> reorders_, convolutions_;  // for each share
  std::size_t blocked_weight_ = 0, library_scratch_ = 0;
};

}  // namespace

KernelPtr make_convolution(const plan::Call& call, const Environment& environment) {
  return std::make_unique<ConvolutionKernel>(call, environment);
}

}  // namespace einloom::cpu

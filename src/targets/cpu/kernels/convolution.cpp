// Convolution and its two gradients, by oneDNN, on channels-last images.
#include "targets/cpu/vector_targets.h"

#include <hwy/targets.h>

#include <map>

#include "runtime/host_memory.h"
#include "targets/cpu/convolutions/kernels.h"
#include "targets/cpu/kernels/onednn.h"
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
  dnnl::convolution_backward_weights::primitive_desc backward(
      onednn_engine(), direct, x, weight, y, window.stride, gaps, window.padding, window.padding,
      forward, onednn_attributes());
  // With a stride, the kernels for 1x1 windows collect the pixels of channels-last images past the
  // end of their scratchpad: https://github.com/uxlfoundation/oneDNN/issues/6035.
  const bool is_strided = std::ranges::max(window.stride) > 1;
  while (is_strided &&
         std::string_view(backward.impl_info_str()).find("1x1") != std::string::npos) {
    if (!backward.next_impl()) throw dnnl::error(dnnl_unimplemented, "no other kernel");
  }
  return backward;
}

Primitive reorder(const Descriptor& from, const Descriptor& to) {
  return {dnnl::reorder::primitive_desc(onednn_engine(), from, onednn_engine(), to,
                                        onednn_attributes()),
          {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

/// A convolution of `images` at a time, and the reordering of its weight, for the current `Team`.
class Primitives {
 public:
  Primitives(const plan::Call& call, std::int64_t images)
      : Primitives(call.op, plain_weight(call), describe(call, images, any_layout(call))) {}

  std::size_t scratch_bytes() const {
    return weight_bytes_ + std::max(reorder_.scratch_bytes(), convolution_.scratch_bytes());
  }

  // The weight lies at the start of `scratch` between these calls, in oneDNN's layout.

  void load_weight(const float* weight, std::byte* scratch) {
    reorder_.run({weight, scratch}, scratch + weight_bytes_);
  }
  void convolve(float* x, float* y, std::byte* scratch) {
    convolution_.run({x, scratch, y}, scratch + weight_bytes_);
  }
  void store_weight(float* weight, std::byte* scratch) {
    reorder_.run({scratch, weight}, scratch + weight_bytes_);
  }

 private:
  Primitives(Op op, const Descriptor& plain, const dnnl::primitive_desc& description)
      : blocked_(op == Op::convolution_weight_gradient ? description.diff_weights_desc()
                                                       : description.weights_desc()),
        weight_bytes_(round_up(static_cast<std::int64_t>(blocked_.get_size()), 64)),
        reorder_(op == Op::convolution_weight_gradient ? reorder(blocked_, plain)
                                                       : reorder(plain, blocked_)),
        convolution_(
            description,
            {op == Op::transposed_convolution ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
             op == Op::convolution_weight_gradient ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
             op == Op::convolution ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST}) {}

  static Descriptor plain_weight(const plan::Call& call) {
    return weight_descriptor(operands_of(call).weight.shape,
                             std::get<ir::Window>(call.attributes).groups);
  }
  static Descriptor any_layout(const plan::Call& call) {
    return {plain_weight(call).get_dims(), dnnl::memory::data_type::f32,
            dnnl::memory::format_tag::any};
  }

  Descriptor blocked_;
  std::size_t weight_bytes_;
  Primitive reorder_, convolution_;
};

/// oneDNN divides the work among the threads, unless an epilogue wants the images while they are in
/// the cache: then each share convolves its own, a few at a time.
class ConvolutionKernel final : public Kernel {
 public:
  ConvolutionKernel(const plan::Call& call, const Environment& environment)
      : call_(call),
        x_(environment.address<float>(operands_of(call).x)),
        weight_(environment.address<float>(operands_of(call).weight)),
        y_(environment.address<float>(operands_of(call).y)),
        images_(operands_of(call).x.shape[0]),
        x_size_(element_count(operands_of(call).x.shape) / images_),
        y_size_(element_count(operands_of(call).y.shape) / images_),
        chunk_(images_) {
    if (environment.wants_rows) divide_images(call, environment.threads);
    wanted_threads_ = by_images_ ? 1 : environment.threads;
    const Team team(wanted_threads_);
    planned_threads_ = team.size();
    for (int share = 0; share < shares(); ++share) planned_.emplace_back(call, chunk_);
    reserve(planned_[0].scratch_bytes());
  }

  std::int64_t rows() const override { return by_images_ ? images_ / chunk_ : 0; }
  bool has_own_threads() const override { return wanted_threads_ > 1; }

  void run(Share share) override {
    const Team team(wanted_threads_);
    if (team.size() == planned_threads_) return run_with(planned_[share.index], share);
    // There is only one share here, since those of `by_images_` always get their one thread.
    Replanned& other = replanned_.try_emplace(team.size(), call_, chunk_).first->second;
    share.scratch = other.scratch.data();
    run_with(other.primitives, share);
  }

 private:
  /// For another team than the kernel was built with, as inside the caller's parallel region.
  struct Replanned {
    Replanned(const plan::Call& call, std::int64_t images) : primitives(call, images) {}

    Primitives primitives;
    HostMemory scratch{primitives.scratch_bytes(), "a convolution's working memory"};
  };

  void run_with(Primitives& primitives, Share share) {
    const bool computes_weight = call_.op == Op::convolution_weight_gradient;
    if (!computes_weight) primitives.load_weight(weight_, share.scratch);
    const Range mine = share.of(images_ / chunk_);
    for (std::int64_t chunk = mine.begin; chunk < mine.end; ++chunk) {
      const std::int64_t first = chunk * chunk_;
      primitives.convolve(x_ + first * x_size_, y_ + first * y_size_, share.scratch);
      if (share.consumer != nullptr) share.consumer->consume(chunk + 1 - mine.begin);
    }
    if (computes_weight) primitives.store_weight(weight_, share.scratch);
  }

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

  plan::Call call_;
  float *x_, *weight_, *y_;
  std::int64_t images_, x_size_, y_size_;
  std::int64_t chunk_;  // the images of one call, which make a row
  bool by_images_ = false;
  int wanted_threads_ = 1, planned_threads_ = 1;  // of one call of oneDNN
  std::vector<Primitives> planned_;               // for each share
  std::map<int, Replanned> replanned_;            // by the size of the team
};

}  // namespace

KernelPtr make_convolution(const plan::Call& call, const Environment& environment) {
  // Our kernels are tuned for AVX2, and oneDNN's for AVX-512.
  const bool has_avx512 = (hwy::SupportedTargets() & HWY_TARGETS & HWY_AVX3) != 0;
  if (!has_avx512 && std::get<ir::Window>(call.attributes).groups == 1) {
    if (call.op == Op::convolution_weight_gradient)
      return make_direct_weight_gradient(call, environment);
    if (suits_winograd(call)) return make_winograd(call, environment);
  }
  return std::make_unique<ConvolutionKernel>(call, environment);
}

}  // namespace einloom::cpu

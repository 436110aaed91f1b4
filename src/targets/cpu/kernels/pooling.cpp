// Pooling and its gradients on channels-last images, a vector of channels at a time.
#include "targets/cpu/kernel.h"
#include "targets/cpu/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/pooling.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;
using Taps = std::span<const std::int64_t>;

/// For each window of an image, where its pixels start. Padding is left out.
std::vector<std::vector<std::int64_t>> taps_of_windows(const ir::Window& window,
                                                       std::int64_t channels) {
  const Shape output = window.output();
  std::vector<std::vector<std::int64_t>> windows = {{0}};
  for (std::size_t axis = 0; axis < output.size(); ++axis) {
    std::vector<std::vector<std::int64_t>> refined;
    for (const std::vector<std::int64_t>& outer : windows) {
      for (std::int64_t place = 0; place < output[axis]; ++place) {
        const std::int64_t first = place * window.stride[axis] - window.padding[axis];
        const std::int64_t end = std::min(first + window.kernel[axis], window.input[axis]);
        std::vector<std::int64_t>& taps = refined.emplace_back();
        for (std::int64_t tap : outer) {
          for (std::int64_t i = std::max<std::int64_t>(first, 0); i < end; ++i) {
            taps.push_back(tap * window.input[axis] + i * channels);
          }
        }
      }
    }
    windows = std::move(refined);
  }
  return windows;
}

HWY_INLINE Floats largest_of(const float* x, Taps taps, std::int64_t left) {
  Floats largest = load_some(x + taps[0], left);
  for (std::int64_t tap : taps.subspan(1)) largest = larger(largest, load_some(x + tap, left));
  return largest;
}

/// Whether each pixel lies in exactly one window.
bool tile_the_image(const ir::Window& window) {
  const Shape output = window.output();
  for (std::size_t axis = 0; axis < output.size(); ++axis) {
    if (window.stride[axis] != window.kernel[axis]) return false;
    if (output[axis] * window.kernel[axis] - window.padding[axis] < window.input[axis])
      return false;
  }
  return true;
}

template <Op op>
class PoolingKernel final : public Kernel {
 public:
  static constexpr bool is_gradient =
      op == Op::max_pool_gradient || op == Op::average_pool_gradient;

  PoolingKernel(const plan::Call& call, const Environment& environment)
      : first_(environment.address<float>(call.inputs.front())),
        last_(environment.address<float>(call.inputs.back())),
        result_(environment.address<float>(call.results[0])),
        images_(call.inputs[0].shape[0]),
        channels_(call.inputs[0].shape[1]) {
    const auto& window = std::get<ir::Window>(call.attributes);
    windows_ = taps_of_windows(window, channels_);
    writes_once_ = tile_the_image(window);
    image_size_ = element_count(window.input) * channels_;
    area_ = static_cast<float>(element_count(window.kernel));
    divide(images_, 4.0 * area_ * static_cast<double>(images_ * channels_ * std::ssize(windows_)),
           environment.threads);
  }

  std::int64_t rows() const override { return images_; }

  void run(Share share) override {
    const Range mine = share.of(images_);
    const std::int64_t channels = channels_;
    std::int64_t pooled = mine.begin * std::ssize(windows_) * channels;
    for (std::int64_t image = mine.begin * image_size_; image < mine.end * image_size_;
         image += image_size_) {
      if (is_gradient && !writes_once_) std::fill_n(result_ + image, image_size_, 0.0F);
      for (Taps taps : windows_) {
        for (std::int64_t c = 0; c < channels; c += lanes)
          pool(taps, image + c, pooled + c, channels - c);
        pooled += channels;
      }
      if (share.consumer != nullptr) share.consumer->consume(image / image_size_ + 1 - mine.begin);
    }
  }

 private:
  HWY_INLINE void add_to(float* to, Floats values, std::int64_t left) const {
    store_some(writes_once_ ? values : load_some(to, left) + values, to, left);
  }

  /// `image` and `pooled` are the offsets of a vector of channels before and after pooling.
  HWY_INLINE void pool(Taps taps, std::int64_t image, std::int64_t pooled, std::int64_t left) {
    // A window's rows are too many streams for the processor to fetch ahead by itself.
    constexpr std::int64_t ahead = 1024;
    for (std::int64_t tap : taps) {
      if (op != Op::average_pool_gradient) __builtin_prefetch(first_ + image + tap + ahead, 0, 2);
      if (is_gradient) __builtin_prefetch(result_ + image + tap + ahead, 1, 2);
    }
    if constexpr (op == Op::max_pool) {
      store_some(largest_of(first_ + image, taps, left), result_ + pooled, left);
    } else if constexpr (op == Op::average_pool) {
      Floats sum = hn::Zero(floats);
      for (std::int64_t tap : taps) sum += load_some(first_ + image + tap, left);
      store_some(sum / splat(area_), result_ + pooled, left);
    } else if constexpr (op == Op::average_pool_gradient) {
      const Floats part = load_some(last_ + pooled, left) / splat(area_);
      for (std::int64_t tap : taps) add_to(result_ + image + tap, part, left);
    } else {
      const Floats largest = largest_of(first_ + image, taps, left);
      Floats unclaimed = load_some(last_ + pooled, left);
      for (std::int64_t tap : taps) {
        const Floats x = load_some(first_ + image + tap, left);
        const auto wins = hn::Or(x == largest, hn::IsNaN(x));
        add_to(result_ + image + tap, hn::IfThenElseZero(wins, unclaimed), left);
        unclaimed = hn::IfThenZeroElse(wins, unclaimed);
      }
    }
  }

  const float *first_, *last_;  // of the inputs, which may be one
  float* result_;
  std::int64_t images_, channels_;
  std::int64_t image_size_ = 0;
  float area_ = 1;
  bool writes_once_ = false;
  std::vector<std::vector<std::int64_t>> windows_;
};

KernelPtr choose_pooling(const plan::Call& call, const Environment& environment) {
  switch (call.op) {
    case Op::max_pool: return std::make_unique<PoolingKernel<Op::max_pool>>(call, environment);
    case Op::average_pool:
      return std::make_unique<PoolingKernel<Op::average_pool>>(call, environment);
    case Op::max_pool_gradient:
      return std::make_unique<PoolingKernel<Op::max_pool_gradient>>(call, environment);
    default: return std::make_unique<PoolingKernel<Op::average_pool_gradient>>(call, environment);
  }
}

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(choose_pooling);

KernelPtr make_pooling(const plan::Call& call, const Environment& environment) {
  return HWY_DYNAMIC_DISPATCH(choose_pooling)(call, environment);
}

}  // namespace einloom::cpu
#endif

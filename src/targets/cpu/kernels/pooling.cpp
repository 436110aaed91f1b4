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

template <std::size_t extent>
HWY_INLINE Floats largest_of(const float* x, std::span<const std::int64_t, extent> taps,
                             std::int64_t left) {
  Floats largest = load_some(x + taps[0], left);
  const std::size_t count = taps.size();
  HWY_UNROLL(4)
  for (std::size_t i = 1; i < count; ++i) largest = larger(largest, load_some(x + taps[i], left));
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
    for (std::int64_t image = mine.begin; image < mine.end; ++image) {
      const std::int64_t before = image * image_size_,
                         after = image * std::ssize(windows_) * channels;
      if (is_gradient && !writes_once_) std::fill_n(result_ + before, image_size_, 0.0F);
      Cursor cursor{op == Op::average_pool_gradient ? nullptr : first_ + before,
                    is_gradient ? last_ + after : nullptr, result_ + (is_gradient ? before : after),
                    area_, writes_once_};
      for (Taps taps : windows_) {
        // The usual window is unrolled, and its taps are copied to where no store can change them.
        if (taps.size() == 4 && channels % lanes == 0) {
          const std::array<std::int64_t, 4> four = {taps[0], taps[1], taps[2], taps[3]};
          for (std::int64_t c = 0; c < channels; c += lanes) cursor.pool(std::span(four), c, lanes);
        } else {
          for (std::int64_t c = 0; c < channels; c += lanes) cursor.pool(taps, c, channels - c);
        }
        cursor.pooled += channels;
      }
      if (share.consumer != nullptr) share.consumer->consume(image + 1 - mine.begin);
    }
  }

 private:
  /// Goes through the windows of one image.
  struct Cursor {
    const float *x, *slopes;  // an operation has one of these, or both
    float* result;
    float area;
    bool writes_once;
    std::int64_t pooled = 0;  // where the window's channels lie after pooling

    HWY_INLINE void add_to(float* to, Floats values, std::int64_t left) const {
      store_some(writes_once ? values : load_some(to, left) + values, to, left);
    }

    /// The vector of channels from `c` on.
    template <std::size_t extent>
    HWY_INLINE void pool(std::span<const std::int64_t, extent> taps, std::int64_t c,
                         std::int64_t left) const {
      // A window's rows are too many streams for the processor to fetch ahead by itself.
      constexpr std::int64_t ahead = 1024;
      if (c % widest_vector == 0) {
        HWY_UNROLL(4)
        for (std::int64_t tap : taps) {
          if (op != Op::average_pool_gradient) __builtin_prefetch(x + c + tap + ahead, 0, 2);
          if (is_gradient) __builtin_prefetch(result + c + tap + ahead, 1, 2);
        }
      }
      if constexpr (op == Op::max_pool) {
        store_some(largest_of(x + c, taps, left), result + pooled + c, left);
      } else if constexpr (op == Op::average_pool) {
        Floats sum = hn::Zero(floats);
        for (std::int64_t tap : taps) sum += load_some(x + c + tap, left);
        store_some(sum / splat(area), result + pooled + c, left);
      } else if constexpr (op == Op::average_pool_gradient) {
        const Floats part = load_some(slopes + pooled + c, left) / splat(area);
        for (std::int64_t tap : taps) add_to(result + c + tap, part, left);
      } else {
        const Floats largest = largest_of(x + c, taps, left);
        Floats unclaimed = load_some(slopes + pooled + c, left);
        HWY_UNROLL(4)
        for (std::int64_t tap : taps) {
          const Floats value = load_some(x + c + tap, left);
          const auto wins = hn::Or(value == largest, hn::IsNaN(value));
          add_to(result + c + tap, hn::IfThenElseZero(wins, unclaimed), left);
          unclaimed = hn::IfThenZeroElse(wins, unclaimed);
        }
      }
    }
  };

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

// Random convolutions and their two gradients, as kernels of the cpu device on guarded memory.
// CTest runs this once more for each narrower width of vector.
#ifdef EINLOOM_HAS_CPU
#include "targets/cpu/vector_targets.h"

#include <einloom/einloom.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <random>

#include "runtime/host_memory.h"
#include "support/random_programs.h"
#include "support/samples.h"
#include "support/tolerance.h"
#include "targets/cpu/kernel.h"

namespace einloom::testing {
namespace {

/// Memory that starts as NaN, between two stretches that nothing may write to.
class GuardedMemory {
 public:
  explicit GuardedMemory(std::size_t bytes) : bytes_(bytes), memory_(bytes + 2 * guard, "a test") {
    std::fill_n(memory_.data(), bytes + 2 * guard, filling);
  }

  std::byte* data() const { return memory_.data() + guard; }

  bool is_intact() const {
    static const std::vector<std::byte> untouched(guard, filling);
    return std::ranges::equal(untouched, std::span(memory_.data(), guard)) &&
           std::ranges::equal(untouched, std::span(data() + bytes_, guard));
  }

 private:
  static constexpr std::size_t guard = 1 << 17;
  static constexpr std::byte filling{0xff};

  std::size_t bytes_;
  HostMemory memory_;
};

struct RandomConvolution {
  explicit RandomConvolution(std::uint64_t seed) {
    std::mt19937 random(seed);
    const auto one_of = [&](std::initializer_list<std::int64_t> choices) {
      return choices.begin()[random() % choices.size()];
    };
    const std::int64_t axes = one_of({1, 2, 2, 2, 3});
    // Windows of one pixel have kernels of their own, and those for strides need whole steps.
    const bool is_pointwise = seed % 2 == 0;
    const std::int64_t stride = one_of({1, 2, 2, 3});
    for (int axis = 0; axis < axes; ++axis) {
      window.kernel.push_back(is_pointwise ? 1 : one_of({1, 2, 3, 3, axes < 3 ? 5 : 1}));
      window.stride.push_back(random() % 4 == 0 ? one_of({1, 2, 4}) : stride);
      window.padding.push_back(is_pointwise ? 0 : one_of({0, 1, 1, 2}));
      window.dilation.push_back(is_pointwise ? 1 : one_of({1, 1, 1, 2}));
      const std::int64_t steps = axes == 3   ? one_of({1, 2, 3})
                                 : axes == 1 ? one_of({1, 7, 40, 200})
                                             : one_of({1, 3, 7, is_pointwise ? 16 : 5});
      window.input.push_back((window.kernel[axis] - 1) * window.dilation[axis] +
                             steps * window.stride[axis] + one_of({0, 0, 0, 1}));
    }
    window.groups = one_of({1, 1, 1, 1, 2, 3, 17});
    const auto channels = [&] {
      if (window.groups > 3) return one_of({1, 1, 2});
      return window.groups > 1 ? one_of({1, 3, 8, 16}) : one_of({1, 3, 6, 8, 12, 16, 17, 40});
    };
    const std::int64_t images = one_of({1, 2, 5});
    const std::int64_t inputs = channels();
    const std::int64_t outputs = channels() * window.groups;
    const auto joined = [](Shape first, const Shape& rest) {
      first.insert(first.end(), rest.begin(), rest.end());
      return first;
    };
    shapes = {joined({images, inputs * window.groups}, window.input),
              joined({outputs, inputs}, window.kernel), joined({images, outputs}, window.output())};
    threads = static_cast<int>(one_of({1, 2, 2, 3, 4}));
  }

  std::string text() const {
    return fmt::format("shapes {}, stride {}, padding {}, dilation {}, {} threads", shapes,
                       window.stride, window.padding, window.dilation, threads);
  }

  ir::Window window;
  std::array<Shape, 3> shapes;  // of the images, the weight and the result
  int threads;
};

plan::Order order_of(const RandomConvolution& c, int tensor) {
  const std::size_t rank = c.shapes[tensor].size();
  return tensor == 1 ? plan::row_major_order(rank) : plan::channels_last_order(rank);
}

/// The three tensors in the order of their memory, and then what each is as a result of the others.
std::vector<Array> reference_tensors(const RandomConvolution& c, std::uint64_t seed) {
  const auto all = [&](Trace&, Tensor x, Tensor weight, Tensor y) {
    ConvolutionOptions options{.groups = c.window.groups};
    options.stride.list = c.window.stride;
    options.padding.list = c.window.padding;
    options.dilation.list = c.window.dilation;
    const Tensor result = convolution(x, weight, {}, options);
    const std::vector<Tensor> slopes = gradients(sum(result * y), {x, weight});
    std::vector<Tensor> tensors = {x, weight, y, slopes[0], slopes[1], result};
    for (int i = 0; i < 6; ++i) tensors[i] = permute(tensors[i], order_of(c, i % 3));
    return Outputs(tensors);
  };
  // Of one sign, so that no sum cancels.
  const auto draw = [&](int tensor) { return positives(c.shapes[tensor]).draw(3 * seed + tensor); };
  return Program(all, Device::open("reference"))(draw(0), draw(1), draw(2));
}

void expect_kernel_right(const RandomConvolution& c, const std::vector<Array>& tensors, ir::Op op,
                         std::array<int, 2> inputs, int result) {
  SCOPED_TRACE(std::string(name_of(op)));
  std::vector<GuardedMemory> memory;
  std::vector<std::byte*> addresses;
  for (int i = 0; i < 3; ++i) {
    addresses.push_back(memory.emplace_back(tensors[i].bytes().size()).data());
    if (i != result) std::ranges::copy(tensors[i].bytes(), addresses[i]);
  }
  const auto view = [&](int i) { return plan::dense_view(i, c.shapes[i], order_of(c, i)); };
  const std::vector<plan::Buffer> buffers(3);
  const cpu::KernelPtr kernel =
      cpu::make_convolution({op, c.window, {view(inputs[0]), view(inputs[1])}, {view(result)}},
                            {buffers, addresses, c.threads});
  const std::size_t bytes = kernel->scratch_bytes();
  std::byte* scratch = memory.emplace_back(kernel->shares() * bytes).data();
  for (int i = 0; i < kernel->shares(); ++i)
    kernel->run({i, kernel->shares(), scratch + i * bytes});
  kernel->finish(scratch);

  EXPECT_TRUE(std::ranges::all_of(memory, &GuardedMemory::is_intact));
  Array actual(DType::f32, tensors[result].shape());
  std::copy_n(addresses[result], actual.bytes().size(), actual.bytes().data());
  EXPECT_TRUE(agrees(actual, tensors[3 + result], "cpu"));
}

/// With AVX-512 the kernels are oneDNN's, and without it some are einloom's own.
void expect_kernels_right(const RandomConvolution& c, std::uint64_t seed) {
  SCOPED_TRACE(fmt::format("seed {}: {}", seed, c.text()));
  const std::vector<Array> tensors = reference_tensors(c, seed);
  for (const std::int64_t disabled : {HWY_AVX2 - 1, 0LL}) {  // better targets have lower bits
    hwy::DisableTargets(disabled);
    expect_kernel_right(c, tensors, ir::Op::convolution, {0, 1}, 2);
    expect_kernel_right(c, tensors, ir::Op::transposed_convolution, {2, 1}, 0);
    expect_kernel_right(c, tensors, ir::Op::convolution_weight_gradient, {0, 2}, 1);
  }
}

TEST(Convolutions, AgreeWithTheReferenceAndStayInTheirMemory) {
  for (const std::uint64_t seed : test_seeds(120))
    expect_kernels_right(RandomConvolution(seed), seed);
}

// Winograd's tiles and the direct gradient's bands: many images to a product, odd sides, lines past
// a product's depth, channels in several blocks, and threads that divide pixels, channels or both.
TEST(OwnConvolutions, AreRightInEveryDivision) {
  struct Size {
    std::int64_t images, inputs, outputs, height, width, stride, padding;
    int threads;
  };
  for (const Size size : {Size{13, 20, 19, 5, 6, 1, 1, 3}, Size{3, 16, 32, 16, 15, 1, 0, 1},
                          Size{1, 17, 16, 9, 8, 1, 2, 2}, Size{1, 24, 21, 14, 14, 1, 3, 64},
                          Size{2, 150, 130, 7, 7, 1, 1, 1}, Size{2, 40, 200, 8, 6, 1, 1, 2},
                          Size{1, 3, 17, 53, 21, 2, 1, 2}, Size{1, 2, 9, 3, 250, 1, 1, 2},
                          Size{2, 150, 20, 4, 4, 1, 1, 2}, Size{9, 33, 16, 9, 9, 2, 1, 6}}) {
    RandomConvolution c(0);
    c.window = {
        {size.height, size.width}, {3, 3}, {size.stride, size.stride}, {size.padding, 1}, {1, 1}};
    const Shape output = c.window.output();
    c.shapes = {Shape{size.images, size.inputs, size.height, size.width},
                Shape{size.outputs, size.inputs, 3, 3},
                Shape{size.images, size.outputs, output[0], output[1]}};
    c.threads = size.threads;
    expect_kernels_right(c, 0);
  }
}

// AdamW would scale a rounding error there up to a whole step.
TEST(OwnConvolutions, GiveExactZerosToTapsThatMeetNoSlope) {
  const auto gradient = [](Trace&, Tensor x, Tensor weight, Tensor slopes) {
    return gradients(sum(convolution(x, weight, {}, {.padding = 1}) * slopes), {weight})[0];
  };
  // With slopes only in the first column, the left taps see only padding.
  Array slopes = reals({2, 16, 12, 12}).draw(3);
  for (int i = 0; float& slope : slopes.data<float>()) slope = i++ % 12 == 0 ? slope : 0;
  Array x = reals({2, 16, 12, 12}).draw(1);
  // The right taps then see only these zeros.
  for (int i = 0; float& value : x.data<float>()) value = i++ % 12 == 1 ? 0 : value;
  hwy::DisableTargets(HWY_AVX2 - 1);
  const Array result =
      Program(gradient, Device::open("cpu"))(x, reals({16, 16, 3, 3}).draw(2), slopes)[0];
  hwy::DisableTargets(0);
  EXPECT_EQ(std::ranges::count(result.values(), 0), 16 * 16 * 6);
}

TEST(OwnConvolutions, KeepANanWithinItsWindowsAndFeedAnEpilogue) {
  const auto layer = [](Trace&, Tensor x, Tensor weight) {
    return tanh(convolution(x, weight, {}, {.padding = 1}) / 20);
  };
  Array x = reals({4, 16, 15, 15}).draw(1);
  for (const int pixel : {0, 3 * 15 + 8, 8 * 15 + 3, 15 * 15 - 1}) x.data<float>()[pixel] = NAN;
  const Array weight = reals({18, 16, 3, 3}).draw(2);
  hwy::DisableTargets(HWY_AVX2 - 1);
  const Array actual = Program(layer, Device::open("cpu", {.threads = 2}))(x, weight)[0];
  hwy::DisableTargets(0);
  EXPECT_TRUE(agrees(actual, Program(layer, Device::open("reference"))(x, weight)[0], "cpu"));
}

}  // namespace
}  // namespace einloom::testing
#endif

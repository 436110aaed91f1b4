// The cpu device does some chains of elementwise ops in one pass, and takes roots by an iteration.
#include <einloom/einloom.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

namespace einloom::testing {
namespace {

class Joining : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(Device::names(), "cpu") == 0) GTEST_SKIP() << "this build has no cpu";
  }

  /// Compares `function` of three arrays with `exact` of each element, bit for bit.
  static void check(Tensor (*function)(Tensor, Tensor, Tensor), float (*exact)(float, float, float),
                    const std::vector<Array>& x) {
    const auto traced = [&](Trace&, Tensor a, Tensor b, Tensor c) { return function(a, b, c); };
    const Array result = Program(traced, Device::open("cpu"))(x)[0];
    const std::span a = x[0].data<float>(), b = x[1].data<float>(), c = x[2].data<float>();
    const std::span actual = result.data<float>();
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const float expected = exact(a[i], b[i], c[i]);
      if (std::isnan(expected) && std::isnan(actual[i])) continue;
      ASSERT_EQ(std::bit_cast<std::uint32_t>(actual[i]), std::bit_cast<std::uint32_t>(expected))
          << std::hexfloat << a[i] << " " << b[i] << " " << c[i];
    }
  }

  /// Stretches of ordinary numbers, of any bits, and of special values.
  std::vector<Array> operands() {
    constexpr float specials[] = {0, -0.F, 1, -1, 0x1p-78F, 0x1p-149F, INFINITY, -INFINITY, NAN};
    std::vector arrays(3, Array(DType::f32, {30'011}));
    for (Array& array : arrays) {
      for (int i = 0; float& x : array.data<float>()) {
        const std::uint32_t bits = random_();
        const float ordinary =
            bits % 8 == 0 ? 0 : std::ldexp(static_cast<float>(bits), -static_cast<int>(bits % 90));
        x = std::array{ordinary, std::bit_cast<float>(bits), specials[bits % 9]}[i++ / 100 % 3];
      }
    }
    return arrays;
  }

  std::mt19937 random_;
};

TEST_F(Joining, ChangesNoBit) {
  check([](Tensor a, Tensor b, Tensor c) { return a / (sqrt(b) + c); },
        [](float a, float b, float c) { return a / (std::sqrt(b) + c); }, operands());
  check([](Tensor a, Tensor b, Tensor) { return relu(a + b); },
        [](float a, float b, float) { return a + b < 0 ? 0 : a + b; }, operands());
  check([](Tensor a, Tensor b, Tensor c) { return where(a < b, c, a); },
        [](float a, float b, float c) { return a < b ? c : a; }, operands());
  check([](Tensor a, Tensor b, Tensor c) { return a * b - 3 * c; },
        [](float a, float b, float c) { return a * b - 3 * c; }, operands());
}

TEST_F(Joining, ChangesNoBitOfAdamW) {
  check(
      [](Tensor a, Tensor b, Tensor c) {
        const Tensor gradient = where(a * a < 1e30F, a, 0);
        const Tensor mean = 0.9F * b + 0.1F * gradient;
        const Tensor square = 0.99F * c + 0.01F * gradient * gradient;
        return 0.95F * a - 0.3F * (mean / (sqrt(square) + 1e-8F));
      },
      [](float a, float b, float c) {
        const float gradient = a * a < 1e30F ? a : 0;
        const float mean = 0.9F * b + 0.1F * gradient;
        const float square = 0.99F * c + 0.01F * gradient * gradient;
        return 0.95F * a - 0.3F * (mean / (std::sqrt(square) + 1e-8F));
      },
      operands());
}

TEST_F(Joining, KeepsAResultThatIsReadTwice) {
  check([](Tensor a, Tensor b, Tensor c) { return a / (sqrt(b) + c) - sqrt(b); },
        [](float a, float b, float c) { return a / (std::sqrt(b) + c) - std::sqrt(b); },
        operands());
}

// An iteration goes wrong first where the root lies close to halfway between two floats.
TEST_F(Joining, RootsAreRoundedCorrectly) {
  std::vector<float> hard;
  for (std::uint32_t i = 0; i < 1 << 24; ++i) {
    const auto x = std::bit_cast<float>(std::bit_cast<std::uint32_t>(1.F) + i);  // below 4
    const double lost = std::abs(std::sqrt(double{x}) - std::sqrt(x));
    if (lost < 0x1p-24 - 0x1p-38) continue;
    for (const float scale : {0x1p-80F, 0x1p-78F, 1.F, 0x1p126F}) hard.push_back(x * scale);
  }
  std::ranges::sort(hard);
  ASSERT_GT(hard.size(), 1000);
  Array x(DType::f32, {std::ssize(hard)});
  std::ranges::copy(hard, x.data<float>().begin());
  for (const std::vector<Array>& inputs : {std::vector(3, x), operands()}) {
    check([](Tensor a, Tensor, Tensor) { return sqrt(a); },
          [](float a, float, float) { return std::sqrt(a); }, inputs);
  }
}

}  // namespace
}  // namespace einloom::testing

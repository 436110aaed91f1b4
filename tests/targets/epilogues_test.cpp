// Random products and convolutions that are large enough for `cpu` to run the next loop on their
// rows as it goes. Those of `random_program` are too small for that.
#include <einloom/einloom.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "support/random_programs.h"
#include "support/samples.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

/// Each reads `y[rows ...]` in another way.
constexpr std::array<Tensor (*)(Tensor), 10> followers = {
    [](Tensor y) { return tanh(y); },
    [](Tensor y) { return y - reshape(y, {-1})[0]; },
    [](Tensor y) { return y - slice(y, 1, {0, 1}); },
    [](Tensor y) { return y - slice(y, 0, {0, 1}); },
    [](Tensor y) { return y + flip(y, 1); },
    [](Tensor y) { return y + flip(y, 0); },
    [](Tensor y) { return softmax(y, 1); },
    [](Tensor y) { return rms_norm(reshape(y, {-1})); },
    [](Tensor y) { return sum(y * y, 0); },
    [](Tensor y) { return sum(y * y); },
};

class Epilogues : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(Device::names(), "cpu") == 0) GTEST_SKIP() << "this build has no cpu";
  }

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % (high - low + 1));
  }

  /// Checks every follower of `call(x, weight)`, and returns how many ran as epilogues.
  int check(Tensor (*call)(Tensor, Tensor), const Shape& x, const Shape& weight) {
    const std::vector inputs = {reals(x).draw(random_()), reals(weight, -0.1, 0.1).draw(random_())};
    const Device reference = Device::open("reference");
    const Array exact =
        Program([&](Trace&, Tensor a, Tensor b) { return call(a, b); }, reference)(inputs)[0];
    const Device cpu = Device::open("cpu", {.threads = static_cast<int>(between(1, 3))});
    int epilogues = 0;
    for (const auto follow : followers) {
      Program program([&](Trace&, Tensor a, Tensor b) { return follow(call(a, b)); }, cpu);
      const Array expected =
          Program([&](Trace&, Tensor y) { return follow(y); }, reference)(exact)[0];
      const Array actual = program(inputs)[0];
      const std::string plan = program.explain(inputs);
      EXPECT_TRUE(agrees(actual, expected, "cpu")) << cpu.description() << "\n" << plan;
      epilogues += plan.find("+ loop") != std::string::npos;
    }
    return epilogues;
  }

  std::mt19937_64 random_;
};

TEST_F(Epilogues, OfProductsMatchTheReference) {
  int epilogues = 0;
  for (const std::uint64_t seed : test_seeds(24)) {
    SCOPED_TRACE(::testing::Message() << "EINLOOM_TEST_SEEDS=" << seed << ":" << seed + 1);
    random_.seed(seed);
    const std::int64_t rows = seed % 3 == 0 ? between(1, 2) : between(3, 300);
    const std::int64_t columns = between(20, 12'000 / std::max<std::int64_t>(rows, 16));
    const std::int64_t depth = between(260, 300);
    epilogues += check([](Tensor x, Tensor weight) { return linear(x, weight); }, {rows, depth},
                       {columns, depth});
  }
  EXPECT_GT(epilogues, 0);
}

TEST_F(Epilogues, OfConvolutionsAndPoolingMatchTheReference) {
  int epilogues = 0;
  for (const std::uint64_t seed : test_seeds(12)) {
    SCOPED_TRACE(::testing::Message() << "EINLOOM_TEST_SEEDS=" << seed << ":" << seed + 1);
    random_.seed(seed);
    const Shape images = {seed % 3 == 0 ? 1 : between(8, 26), 2, between(16, 20), between(16, 20)};
    const auto convolve = [](Tensor x, Tensor weight) { return convolution(x, weight); };
    const auto pool = [](Tensor x, Tensor weight) { return max_pool(convolution(x, weight), 2); };
    epilogues += check(seed % 2 == 0 ? +convolve : +pool, images, {between(16, 19), 2, 1, 2});
  }
  EXPECT_GT(epilogues, 0);
}

}  // namespace
}  // namespace einloom::testing

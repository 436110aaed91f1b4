// Where cpu flushes subnormal numbers, and that it keeps them elsewhere.
#if defined(EINLOOM_HAS_CPU) && defined(__SSE__)
#include <einloom/einloom.h>
#include <gtest/gtest.h>

namespace einloom::testing {
namespace {

TEST(Subnormals, AnOptimizersFadingMomentEndsAtZero) {
  const auto loss = [](Trace& t, Tensor x) { return sum(x * t.weight("w", {40}, init::zeros)); };
  const Weights weights(Device::open("cpu"));
  Trainer trainer(loss, weights, SGD{.rate = 0x1p100, .momentum = 0.5});
  for (int step = 0; step < 12; ++step)
    trainer.step(Array({40}, std::vector<float>(40, step == 0 ? 0x1p-120F : 0)));
  // The velocities from 2^-120 to 2^-126 have moved it.
  EXPECT_EQ(weights.get("w").values(), std::vector<double>(40, 0x1p-26 - 0x1p-19));

  const auto halve = [](Trace&, Tensor x) { return x * 0.5; };
  EXPECT_EQ(Program(halve, weights.device())(Array({1}, {0x1p-126F}))[0].values()[0], 0x1p-127);
}

}  // namespace
}  // namespace einloom::testing
#endif

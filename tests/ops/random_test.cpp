// Random numbers and dropout.
#include <einloom/layers.h>

#include <algorithm>

#include "runtime/compiled.h"
#include "runtime/store.h"
#include "support/devices.h"
#include "support/graphs.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

using RandomNumbers = DeviceTest;
ON_EVERY_DEVICE(RandomNumbers);

constexpr std::int64_t count = 100003;

Outputs draws(Trace& t) { return {t.uniform({count}), t.uniform({7, 3}), t.normal({count})}; }

TEST_P(RandomNumbers, FollowTheSeedAndTheCallOnEveryDevice) {
  Program program(draws, Weights(device(), {.seed = 5}));
  Program exact(draws, Weights(Device::open("reference"), {.seed = 5}));
  std::vector<Array> last = Program(draws, Weights(device(), {.seed = 6}))();
  for (int call = 0; call < 2; ++call) {
    const std::vector<Array> actual = program();
    const std::vector<Array> expected = exact();
    EXPECT_TRUE(actual[0] == expected[0] && actual[1] == expected[1]);
    EXPECT_TRUE(agrees(actual[2], expected[2], GetParam()));
    EXPECT_TRUE(actual[0] != last[0]);
    last = actual;
  }
}

// The bounds are five standard errors.
TEST_P(RandomNumbers, HaveTheirDistributionsAndAreIndependent) {
  Program program(
      [](Trace& t) {
        Tensor u = t.uniform({count});
        Tensor other = t.uniform({count});
        Tensor z = t.normal({count});
        return Outputs{all(u >= 0 && u < 1),    mean(u), mean(u * other),
                       mean(u * roll(u, 1, 0)), mean(z), var(z),
                       mean(abs(z) < 1)};
      },
      device());
  const std::vector<Array> moments = program();
  EXPECT_EQ(moments[0].item(), 1);
  EXPECT_NEAR(moments[1].item(), 0.5, 0.0046);
  EXPECT_NEAR(moments[2].item(), 0.25, 0.0035);
  EXPECT_NEAR(moments[3].item(), 0.25, 0.0048);
  EXPECT_NEAR(moments[4].item(), 0, 0.016);
  EXPECT_NEAR(moments[5].item(), 1, 0.023);
  EXPECT_NEAR(moments[6].item(), 0.6827, 0.0074);
}

/// Dropout of threes, and its gradient.
std::pair<Values, Values> dropped(const Device& device, double rate, bool training) {
  const auto function = [&](Trace& t) {
    Tensor x = t.full({count}, 3);
    Tensor y = dropout(x, rate);
    return Outputs{y, gradients(sum(y), {x})[0]};
  };
  Compiled compiled(traced(function, {}, training), Access::target(device), nullptr);
  compiled.set_random_key(0xFEDCBA9876543210);
  compiled.run();
  return {compiled.output(0).to_array().values(), compiled.output(1).to_array().values()};
}

TEST_P(RandomNumbers, DropoutKeepsTheSameElementsInBothPassesAndOnEveryDevice) {
  const auto [values, slopes] = dropped(device(), 0.25, true);
  const auto kept = std::ranges::count(values, 4);
  EXPECT_NEAR(kept, 0.75 * count, 700);
  EXPECT_EQ(std::ranges::count(values, 0), count - kept);
  const auto match = [](double y, double dx) { return dx == (y == 0 ? 0 : 4.0F / 3); };
  EXPECT_TRUE(std::ranges::equal(values, slopes, match));
  EXPECT_TRUE(values == dropped(Device::open("reference"), 0.25, true).first);
}

TEST_P(RandomNumbers, DropoutAtItsLimitsAndOutsideTraining) {
  EXPECT_TRUE(dropped(device(), 0, true).first == Values(count, 3));
  EXPECT_TRUE(dropped(device(), 1, true) == std::pair(Values(count, 0), Values(count, 0)));
  EXPECT_TRUE(dropped(device(), 0.5, false).first == Values(count, 3));
}

}  // namespace
}  // namespace einloom::testing

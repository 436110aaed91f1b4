#include <ggml.h>

#include <algorithm>
#include <cmath>

#include "models.h"
#include "runtime/store.h"
#include "support/devices.h"
#include "support/errors.h"

namespace einloom {
namespace {

using testing::fails_with;
using testing::tilted;
using Optimizers = testing::DeviceTest;

constexpr double tolerance = 2e-6;  // a few f32 roundings of numbers near 1
const Array one({1}, {1});

/// Its gradient is `w - x`.
Tensor distance(Trace& t, Tensor x) {
  Tensor error = t.weight("w", {}, init::ones) - x;
  return mean(error * error) / 2;
}

/// The gradients are 3 by "a.weight", 4 by "a.bias" and 12 by "b.weight". All start at 1.
Tensor three_weights(Trace& t) {
  return 3 * t.weight("a.weight", {}, init::ones) + 4 * t.weight("a.bias", {}, init::ones) +
         12 * t.weight("b.weight", {}, init::ones);
}

TEST(Schedules, WarmUpAndDecay) {
  const Schedule rising = warm_up(2, 4);
  EXPECT_EQ(rising(0), 0.5);
  EXPECT_EQ(rising(3), 2);
  EXPECT_EQ(rising(1000), 2);
  EXPECT_EQ(warm_up(2, 0)(0), 2);
  const Schedule cosine = cosine_decay(2, {.steps = 10, .warm_up = 4, .floor = 1});
  EXPECT_EQ(cosine(1), 1);
  EXPECT_EQ(cosine(4), 2);
  EXPECT_DOUBLE_EQ(cosine(6), 1.75);
  EXPECT_DOUBLE_EQ(cosine(7), 1.5);
  EXPECT_EQ(cosine(10), 1);
  EXPECT_EQ(cosine(1000), 1);
  EXPECT_TRUE(fails_with([] { cosine_decay(1, {.steps = 5, .warm_up = 6}); },
                         {"steps is 5", "warm_up is 6"}));
}

TEST_P(Optimizers, AdamWFollowsItsDefinitionWhileItsParametersChange) {
  const AdamW options{.rate = cosine_decay(0.1, {.steps = 8, .warm_up = 2}),
                      .beta1 = [](std::int64_t step) { return 0.9 - 0.05 * step; },
                      .beta2 = 0.99,
                      .epsilon = 0.01,
                      .weight_decay = 0.3};
  Weights weights(device());
  Trainer trainer(distance, weights, options);
  double w = 1, mean = 0, square = 0;
  for (int step = 0; step < 8; ++step) {
    const float x = step % 3 - 1.5F;
    const double gradient = w - x, rate = options.rate(step), beta1 = options.beta1(step);
    EXPECT_NEAR(trainer.step(Array({1}, {x})).loss(), gradient * gradient / 2, 4 * tolerance);
    mean = beta1 * mean + (1 - beta1) * gradient;
    square = 0.99 * square + 0.01 * gradient * gradient;
    w *= 1 - rate * 0.3;
    w -= rate * (mean / (1 - std::pow(beta1, step + 1))) /
         (std::sqrt(square / (1 - std::pow(0.99, step + 1))) + 0.01);
    EXPECT_NEAR(weights.get("w").item(), w, tolerance) << step;
  }
  EXPECT_EQ(trainer.steps(), 8);
}

TEST_P(Optimizers, SgdFollowsItsDefinition) {
  for (const double momentum : {0.0, 0.8}) {
    Weights weights(device());
    Trainer trainer(distance, weights, SGD{.rate = 0.1, .momentum = momentum, .weight_decay = 0.2});
    double w = 1, velocity = 0;
    for (int step = 0; step < 5; ++step) {
      trainer.step(Array({1}, {-2}));
      velocity = momentum * velocity + (w + 2) + 0.2 * w;
      w -= 0.1 * velocity;
      EXPECT_NEAR(weights.get("w").item(), w, tolerance) << step;
    }
  }
}

TEST_P(Optimizers, AResetKeepsOrForgetsTheVelocity) {
  Weights weights(device());
  Trainer trainer(tilted, weights, SGD{.rate = 1, .momentum = 0.5});
  trainer.step(one);
  trainer.accumulate(2, Array({1}, {100}));
  trainer.reset({.optimizer = false});
  EXPECT_EQ(trainer.accumulator("w").item(), 0);
  trainer.step(one);
  EXPECT_EQ(weights.get("w").item(), -1.5);
  EXPECT_EQ(trainer.steps(), 2);

  trainer.reset();
  EXPECT_EQ(trainer.steps(), 0);
  trainer.step(one);
  EXPECT_EQ(weights.get("w").item(), -2.5);
}

TEST_P(Optimizers, TheFirstMatchingGroupThatGivesASettingDecidesIt) {
  Weights weights(device());
  Trainer trainer(three_weights, weights, SGD{.rate = 0.125, .weight_decay = 1},
                  {.groups = {{.names = "*.bias", .weight_decay = 0},
                              {.names = "a.weight", .frozen = true},
                              {.names = "a.*", .rate_factor = 2, .weight_decay = 5}}});
  trainer.step();
  EXPECT_EQ(weights.get("a.bias").item(), 1 - 0.25 * 4);
  EXPECT_EQ(weights.get("a.weight").item(), 1);
  EXPECT_EQ(weights.get("b.weight").item(), 1 - 0.125 * (12 + 1));
  EXPECT_TRUE(fails_with([&] { trainer.accumulator("a.weight"); },
                         {"\"a.weight\" is not a weight that is being trained"}));
}

TEST_P(Optimizers, ALaterGroupFreezesUnlessAnEarlierOneUnfreezes) {
  const auto bias_after_a_step = [&](const ParameterGroup& first) {
    Weights weights(device());
    Trainer(three_weights, weights, SGD{.rate = 1},
            {.groups = {first, {.names = "a.*", .frozen = true}}})
        .step();
    return weights.get("a.bias").item();
  };
  EXPECT_EQ(bias_after_a_step({.names = "*.bias", .weight_decay = 0}), 1);
  EXPECT_EQ(bias_after_a_step({.names = "*.bias", .frozen = false}), 1 - 4);
  EXPECT_TRUE(fails_with([&] { bias_after_a_step({.names = "*.bias", .rate_factor = 2}); },
                         {"\"*.bias\" has no effect", "the later group \"a.*\""}));
}

TEST_P(Optimizers, ClippingScalesAllGradientsByTheirJointNorm) {
  for (const auto& [limit, factor] : {std::pair(1.3, 0.1), std::pair(14.0, 1.0)}) {
    for (const int parts : {1, 2}) {
      Weights weights(device());
      Trainer trainer(three_weights, weights, SGD{.rate = 0.1}, {.clip_norm = limit});
      for (int part = 0; part < parts; ++part) trainer.accumulate(parts);
      EXPECT_NEAR(weights.get("a.weight").item(), 1 - 0.3 * factor, tolerance);
      EXPECT_NEAR(weights.get("b.weight").item(), 1 - 1.2 * factor, tolerance);
    }
  }
}

TEST_P(Optimizers, HalfPrecisionWeightsGatherStepsTooSmallForThem) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    Weights weights(device());
    weights.set("w", Array::of(dtype, {}, {1}));
    Trainer trainer(tilted, weights, SGD{.rate = 0x1p-13});
    for (int step = 0; step < 64; ++step) trainer.step(one);
    EXPECT_EQ(weights.get("w"), Array::of(dtype, {}, {1 - 0x1p-7}));

    weights.set("w", Array::of(dtype, {}, {4}));
    trainer.step(one);
    EXPECT_EQ(weights.get("w").item(), 4) << "the master copy follows a weight that was set";
  }
}

TEST_P(Optimizers, HalfPrecisionWeightsGetGradientsBelowTheirRange) {
  const auto loss = [](Trace& t, Tensor x) {
    const Tensor hidden = linear(x, t.weight("in", {32, 32}, init::ones));
    return sum(linear(hidden, t.weight("out", {1, 32}, init::ones)).as(DType::f32)) * 0x1p-40;
  };
  for (const DType dtype : {DType::f16, DType::bf16}) {
    Weights weights(device());
    weights.set("in", Array::of(dtype, {32, 32}, std::vector<double>(1024, 1)));
    weights.set("out", Array::of(dtype, {1, 32}, std::vector<double>(32, 1)));
    Trainer trainer(loss, weights);
    // 257 is no bf16.
    trainer.accumulate(514, Array::of(dtype, {257, 32}, std::vector<double>(8224, 1)));
    EXPECT_EQ(trainer.accumulator("in").values(), std::vector<double>(1024, 257 * 0x1p-41));
  }
}

TEST_P(Optimizers, AStepBelowTheSpacingMovesItsShareOfHalfPrecisionWeights) {
  const auto loss = [](Trace& t) { return sum(t.weight("w", {64, 64}, init::ones)); };
  Weights weights(device());
  weights.set("w", Array::of(DType::bf16, {64, 64}, std::vector<double>(4096, 1.5)));
  Trainer(loss, weights, SGD{.rate = 0x1p-7 / 8}).step();
  const std::vector<double> values = weights.get("w").values();
  EXPECT_NEAR(std::ranges::count(values, 1.5 - 0x1p-7), 4096.0 / 8, 20);
  EXPECT_NEAR(std::ranges::count(values, 1.5), 4096.0 * 7 / 8, 20);
}

TEST_P(Optimizers, QuantizedWeightsAreFrozen) {
  const std::vector<float> halves(32, 0.5);
  std::vector<std::byte> block(ggml_row_size(GGML_TYPE_Q4_0, 32));
  ggml_quantize_chunk(GGML_TYPE_Q4_0, halves.data(), block.data(), 0, 1, 32, nullptr);
  Weights weights(device());
  Access::store(weights).create(
      "base", {{DType::u8, {1, std::ssize(block)}}, ir::Quantized{"q4_0", {1, 32}}}, block);
  const auto loss = [](Trace& t) {
    return sum(t.weight("base", {1, 32}, init::zeros) * t.weight("w", {}, init::ones));
  };
  Trainer(loss, weights, SGD{.rate = 1}).step();
  EXPECT_EQ(weights.get("base"), Array({1, 32}, halves));
  EXPECT_EQ(weights.get("w").item(), 1 - 16);
}

TEST_P(Optimizers, AWeightWithoutAGradientIsNamedUnlessFrozen) {
  const auto loss = [](Trace& t, Tensor x) {
    const Group group = t.group("head");
    t.weight("unused", {2}, init::ones);
    return tilted(t, x) + detach(t.weight("detached", {}, init::ones));
  };
  EXPECT_TRUE(fails_with(
      [&] { Trainer(loss, Weights(device())).step(one); },
      {"optimizer_test.cpp:", "no gradient reaches \"head.detached\", \"head.unused\"", "freeze"}));
  Trainer frozen(loss, Weights(device()), AdamW{},
                 {.groups = {{.names = "head.*ed", .frozen = true}}});
  EXPECT_EQ(frozen.step(one).loss(), 2);
}

TEST_P(Optimizers, MistakesAreNamed) {
  const auto step = [](const Optimizer& optimizer, const TrainerOptions& options) {
    return [=] { Trainer(tilted, Weights(device()), optimizer, options).step(one); };
  };
  EXPECT_TRUE(fails_with(step(AdamW{.rate = -1}, {}), {"AdamW: rate is -1"}));
  EXPECT_TRUE(fails_with(step(AdamW{.beta2 = 1}, {}), {"beta2 is 1", "below 1"}));
  EXPECT_TRUE(fails_with(step(SGD{.rate = NAN}, {}), {"SGD: rate is nan"}));
  EXPECT_TRUE(fails_with(step(SGD{}, {.clip_norm = 0}), {"clip_norm is 0"}));
  EXPECT_TRUE(fails_with(step(SGD{}, {.groups = {{"v*"}}}), {"\"v*\" matches no weight", "\"w\""}));
  EXPECT_TRUE(fails_with(step(SGD{}, {.groups = {{"w", -1}}}), {"rate_factor is -1"}));
  EXPECT_TRUE(
      fails_with(step(SGD{}, {.groups = {{.names = "*", .frozen = true}}}), {"nothing to train"}));

  const auto self_updating = [](Trace& t) {
    Tensor w = t.weight("w", {}, init::ones);
    t.update(w, w + 1);
    return w;
  };
  EXPECT_TRUE(fails_with([&] { Trainer(self_updating, Weights(device())).step(); },
                         {"the model updates \"w\""}));
}

ON_EVERY_DEVICE(Optimizers);

}  // namespace
}  // namespace einloom

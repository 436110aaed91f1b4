// The layers that act differently in training. pytorch_test.cpp has a whole run with a batch norm.
#include <einloom/einloom.h>

#include <cmath>

#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/graphs.h"
#include "support/samples.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

using TrainingLayers = DeviceTest;
ON_EVERY_DEVICE(TrainingLayers);

Tensor tracked(Trace& t, Tensor x, BatchNormOptions options = {.momentum = 0.5}) {
  return batch_norm(x, t.state("mean", {1}), t.state("variance", {1}, DType::f32, init::ones),
                    t.weight("scale", {1}, init::ones), {}, options);
}

Tensor tracked_loss(Trace& t, Tensor x) { return mean(exp(tracked(t, x))); }

/// Its mean is 4, and its unbiased variance 8.
Array two_examples() { return Array({2, 1}, {2, 6}); }

TEST_P(TrainingLayers, ABatchNormThatIsUsedTwiceFollowsBothBatches) {
  const auto loss = [](Trace& t, Tensor x) {
    const Tensor first = tracked_loss(t, x);
    return first + tracked_loss(t, 2 * x);
  };
  const Weights weights(device());
  Trainer(loss, weights).step(two_examples());
  EXPECT_EQ(weights.get("mean").item(), (4.0 / 2 + 8) / 2);
  EXPECT_EQ(weights.get("variance").item(), ((1.0 + 8) / 2 + 32) / 2);
}

TEST_P(TrainingLayers, OnlyTrainingMovesTheRunningStatistics) {
  const Weights weights(device());
  Trainer trainer(tracked_loss, weights, SGD{.rate = 0});
  trainer.step(two_examples());
  trainer.evaluate(two_examples());
  const auto frozen = [](Trace& t, Tensor x) { return mean(tracked(t, x, {.frozen = true})); };
  const double normalized = (4 - 2) / std::sqrt(4.5 + 1e-5);
  EXPECT_NEAR(Trainer(frozen, weights, SGD{.rate = 0}).step(two_examples()).loss(), normalized,
              1e-5);
  const auto infer = [](Trace& t, Tensor x) { return tracked(t, x); };
  EXPECT_NEAR(Program(infer, weights)(Array({1, 1}, {4}))[0].item(), normalized, 1e-5);
  EXPECT_EQ(weights.get("mean").item(), 2);
  EXPECT_EQ(weights.get("variance").item(), 4.5);
}

TEST_P(TrainingLayers, ACheckpointHoldsTheRunningStatistics) {
  const TemporaryFolder folder;
  Trainer first(tracked_loss, Weights(device()));
  first.step(two_examples());
  first.save(folder / "run.gguf");
  const Weights weights(device());
  Trainer second(tracked_loss, weights);
  second.load(folder / "run.gguf");
  second.step(two_examples());
  EXPECT_EQ(weights.get("mean").item(), 3);
  EXPECT_EQ(weights.get("variance").item(), 6.25);
}

TEST_P(TrainingLayers, ACustomGradientIsUsedInARecomputedGroup) {
  const auto loss = [](Trace& t, Tensor x) {
    const Group group = t.group("block");
    const Tensor y = t.weight("w", {}, init::ones) * x;
    const Tensor z = custom_gradient(y * y, y, [&](Tensor dy) { return dy * (y + 1); });
    return sum(3 * z);
  };
  const Weights weights(device());
  Trainer(loss, weights, SGD{.rate = 1}, {.recompute = {"block"}}).step(two_examples());
  EXPECT_EQ(weights.get("block.w").item(), 1 - 3 * (3 * 2 + 7 * 6));
}

TEST(BatchNorm, SaysWhatTrainingCannotUse) {
  const auto refuses = [](const Traced<Outputs>& model, const Shape& shape, std::string_view why) {
    return fails_with([&] { traced(model, {{DType::f32, shape}}, /*training=*/true); },
                      {"training_layers_test.cpp:", why});
  };
  EXPECT_TRUE(refuses(tracked_loss, {1, 1}, "one value for each channel"));
  EXPECT_TRUE(refuses(tracked_loss, {2, 3}, "the running mean must be [3]"));
  EXPECT_TRUE(
      refuses([](Trace&, Tensor x) { return batch_norm(x, x[0], x[1]); }, {2, 3}, "Trace::state"));
  EXPECT_TRUE(
      refuses([](Trace&, Tensor x) { return batch_norm(x, x[0], {}); }, {2, 3}, "or neither"));
}

// A trainer's first step draws the same numbers for the first dropout of either loss.
TEST_P(TrainingLayers, AttentionDropsTheWeightsAfterTheSoftmax) {
  const auto after_a_step = [](bool is_written_out, double rate) {
    const auto loss = [=](Trace& t, Tensor x) {
      const Tensor keys = x * t.weight("gain", {4}, init::ones);
      if (!is_written_out)
        return sum(sin(attention(x, keys, keys, {.causal = true, .dropout = rate})));
      const Tensor scores = dot("b t h [d], b s h [d] -> b h t s", x, keys) / 2;
      const Tensor visible = less_equal("s, t -> t s", t.arange(5), t.arange(5));
      const Tensor shares = dropout(softmax(where(visible, scores, -INFINITY)), rate);
      return sum(sin(dot("b h t [s], b [s] h d -> b t h d", shares, keys)));
    };
    const Weights weights(device());
    Trainer trainer(loss, weights, SGD{.rate = 1});
    const Array x = reals({2, 5, 3, 4}, -1, 1).draw(1);
    const double evaluated = trainer.evaluate(x).loss();
    trainer.step(x);
    return std::pair(evaluated, weights.get("gain"));
  };
  const auto [evaluated, gain] = after_a_step(false, 0.4);
  const auto [plainly_evaluated, plain_gain] = after_a_step(false, 0);
  EXPECT_TRUE(agrees(gain, after_a_step(true, 0.4).second, GetParam()));
  EXPECT_FALSE(agrees(gain, plain_gain, GetParam()));
  EXPECT_EQ(evaluated, plainly_evaluated);
}

}  // namespace
}  // namespace einloom::testing

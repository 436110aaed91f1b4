// A loss or a gradient that is not finite spoils nothing, and its origin is named.
#include <fmt/format.h>

#include <cmath>

#include "models.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom {
namespace {

using testing::fails_with;
using testing::read_file;
using testing::tilted;

class NonFinite : public testing::DeviceTest {
 protected:
  static ::testing::AssertionResult step_fails(Traced<Loss> loss, const std::vector<Array>& batch,
                                               std::initializer_list<std::string_view> parts) {
    return fails_with([&] { Trainer(std::move(loss), Weights(device())).step(batch); }, parts);
  }

  testing::TemporaryFolder folder;
  const std::string path = folder / "run.gguf";
};

/// Logits of three classes, of which the last is masked.
Tensor masked_logits(Trace& t, Tensor x) {
  return where(t.arange(3) < 2, x * t.weight("w", {}, init::ones), -INFINITY);
}

TEST_P(NonFinite, TheFirstNodeIsNamedWithItsLineAndGroup) {
  int line = 0;
  const auto loss = [&](Trace& t, Tensor x) {
    const Group group = t.group("block", 3);
    Tensor harmless = where(x > 0, sqrt(x), 0);
    line = __LINE__ + 1;
    Tensor broken = log(x);
    return tilted(t, exp(broken + harmless));
  };
  const auto step = [&] { Trainer(loss, Weights(device())).step(Array({2}, {1, -1})); };
  ASSERT_TRUE(fails_with(step, {"the loss is NaN in step 1"}));
  EXPECT_TRUE(fails_with(
      step, {fmt::format("non_finite_test.cpp:{} (block.3): log first gave NaN", line)}));
}

TEST_P(NonFinite, AnOverflowIsNamedRatherThanTheNaNThatItCauses) {
  const auto loss = [](Trace& t, Tensor x) { return tilted(t, softmax(masked_logits(t, x * x))); };
  EXPECT_TRUE(
      step_fails(loss, {Array({1, 3}, {1, INFINITY, 1})}, {"the input data hold infinity"}));
  const auto reciprocal = [](Trace& t, Tensor x) {
    return tilted(t, softmax(masked_logits(t, 1 / x)));
  };
  EXPECT_TRUE(
      step_fails(reciprocal, {Array({1, 3}, {1, 0, 1})}, {"divide", "first gave infinity"}));
}

TEST_P(NonFinite, AMaskIsNoCulprit) {
  const auto loss = [](Trace& t, Tensor x, Tensor labels) {
    return cross_entropy_loss(masked_logits(t, x), labels);
  };
  const Array x({1, 3}, {1, 1, 1});
  const auto label = [](double value) { return Array::of(DType::i32, {1}, {value}); };
  EXPECT_NEAR(Trainer(loss, Weights(device())).step(x, label(0)).loss(), std::log(2), 1e-6);
  EXPECT_TRUE(step_fails(loss, {x, label(3)},
                         {"cross_entropy", "the label 3 is out of range for 3 classes"}));
  EXPECT_TRUE(step_fails(loss, {x, label(-100)}, {"the label -100 is out of range"}));
  EXPECT_TRUE(step_fails(loss, {x, label(2)},
                         {"loss is infinite", "cross_entropy", "is masked by -infinity"}));

  const auto additive = [](Trace& t, Tensor x, Tensor mask) {
    return tilted(t, softmax(sqrt(x) + mask));
  };
  const Array mask({1, 2}, {0, -INFINITY}), all_masked({1, 2}, {-INFINITY, -INFINITY});
  EXPECT_TRUE(step_fails(additive, {Array({1, 2}, {-1, 1}), mask}, {"sqrt first gave NaN"}));
  EXPECT_TRUE(step_fails(additive, {Array({1, 2}, {1, 1}), all_masked},
                         {"softmax first gave NaN", "a whole row"}));
}

TEST_P(NonFinite, ALossThatIsItselfMaskedPointsAtTheModel) {
  const auto loss = [](Trace& t, Tensor x) { return sum(masked_logits(t, x)); };
  EXPECT_TRUE(
      step_fails(loss, {Array({3}, {1, 1, 1})}, {"non_finite_test.cpp:", "from an infinite mask"}));
}

TEST_P(NonFinite, DataAndWeightsAreNamedAsSuch) {
  EXPECT_TRUE(step_fails(tilted, {Array({2}, {1, NAN})}, {"the input data hold NaN, in array 0"}));
  Weights weights(device());
  weights.set("w", Array::of(DType::f32, {}, {INFINITY}));
  EXPECT_TRUE(fails_with([&] { Trainer(tilted, weights).evaluate(Array({1}, {1})); },
                         {"in evaluation", "the weight \"w\" holds infinity"}));
}

TEST_P(NonFinite, WeightsStateMomentsAndAccumulatorsStayAsTheyWere) {
  const std::vector<Array> good = testing::points(4).batch(0, 4);
  std::vector<Array> bad = good;
  bad[0].data<float>()[5] = NAN;
  for (const int logical_batch : {4, 8}) {
    Trainer trainer(testing::classifier, Weights(device()));
    for (int i = 0; i < 3; ++i) trainer.accumulate(logical_batch, good);
    trainer.save(path);
    const std::string before = read_file(path);
    EXPECT_TRUE(fails_with([&] { trainer.accumulate(logical_batch, bad); }, {"changed nothing"}));
    trainer.save(path);
    EXPECT_TRUE(read_file(path) == before);
  }
}

TEST_P(NonFinite, TheLastGoodCheckpointStays) {
  const Dataset data({Array({4}, {1, 2, NAN, 4})});
  Trainer trainer(tilted, Weights(device()), SGD{.rate = 1});
  EXPECT_TRUE(fails_with(
      [&] {
        trainer.fit(data,
                    {.batch = 1, .shuffle = false, .checkpoint = path, .checkpoint_every = 1});
      },
      {"NaN in step 3"}));
  Weights saved(device());
  saved.load(path);
  EXPECT_EQ(saved.get("w").item(), 1 - 1 - 2);
}

/// Where x is 0 the loss is finite, but the slope of the root is not. "fine" has a gradient of 1.
Tensor root_loss(Trace& t, Tensor x) {
  return mean(sqrt(t.weight("w", {2}, init::ones) * x)) + t.weight("fine", {}, init::ones);
}

TEST_P(NonFinite, ABadGradientIsNamedAndSpoilsNoWeightOrMoment) {
  const Array good({1, 2}, {1, 4}), bad({1, 2}, {1, 0});
  for (const Optimizer& optimizer : {Optimizer(AdamW{}), Optimizer(SGD{.momentum = 0.9})}) {
    for (const int logical_batch : {1, 2}) {
      Weights weights(device());
      Trainer trainer(root_loss, weights, optimizer);
      trainer.step(good);
      EXPECT_TRUE(fails_with([&] { trainer.accumulate(logical_batch, bad); },
                             {"the gradient of \"w\" is NaN in step 2", "(backward)", "sqrt"}));
      for (int step = 0; step < 2; ++step) trainer.step(good);
      for (const double value : weights.get("w").values()) EXPECT_NEAR(value, 1, 0.02);
      trainer.save(path);  // which checks the moments
    }
  }
}

TEST_P(NonFinite, ADroppedLogicalBatchIsCountedAndCanBeGivenAgain) {
  const Array good({2, 2}, {1, 4, 9, 4}), bad({1, 2}, {1, 0});
  const auto trained = [&](bool with_failure) {
    const Weights weights(device());
    Trainer trainer(root_loss, weights, SGD{.rate = 0.1});
    if (with_failure) {
      trainer.accumulate(4, good);
      EXPECT_TRUE(fails_with([&] { trainer.accumulate(4, bad); },
                             {"logical batch was dropped", "the 3 examples"}));
    }
    for (int i = 0; i < 2; ++i) trainer.accumulate(4, good);
    return testing::snapshot(weights);
  };
  EXPECT_EQ(trained(true), trained(false));
}

TEST_P(NonFinite, AnEpochSaysThatABadLossDroppedTheGoodExamplesBeforeIt) {
  Trainer trainer(tilted, Weights(device()));
  const Dataset data({Array({4}, {1, 2, NAN, 4})});
  EXPECT_TRUE(fails_with([&] { trainer.epoch(data, {.physical_batch = 1}); },
                         {"logical batch was dropped", "the 3 examples"}));
}

TEST_P(NonFinite, FitResumesWithTheLogicalBatchThatWasDropped) {
  const Dataset data({Array({6}, {1, 2, 3, 4, 5, 6})});
  const auto fit = [&](double pole, const std::string& checkpoint) {
    Weights weights(device());
    const auto loss = [](Trace& t, Tensor x) {
      return tilted(t, x) +
             mean(sqrt(t.weight("v", {}, init::ones) * abs(x - t.state("pole", {}))));
    };
    Trainer trainer(loss, weights, SGD{.rate = 0.1});
    const auto move_pole = [&] {
      weights.set("pole", Array({}, {static_cast<float>(pole)}));
      return false;
    };
    trainer.fit(data, {.batch = 2,
                       .physical_batch = 1,
                       .shuffle = false,
                       .checkpoint = checkpoint,
                       .checkpoint_every = 1,
                       .stop = move_pole});
    return weights.get("w").item();
  };
  EXPECT_TRUE(fails_with([&] { fit(4, path); }, {"in step 2", "dropped", "the 2 examples"}));
  EXPECT_NEAR(fit(0, path), 1 - 0.1 * (1.5 + 3.5 + 5.5), 1e-6);
}

TEST_P(NonFinite, WithClippingABadGradientChangesNothing) {
  Trainer trainer(root_loss, Weights(device()), AdamW{}, {.clip_norm = 1});
  trainer.step(Array({1, 2}, {1, 4}));
  trainer.save(path);
  const std::string before = read_file(path);
  EXPECT_TRUE(fails_with([&] { trainer.step(Array({1, 2}, {1, 0})); },
                         {"the gradient of \"w\" is NaN in step 2", "changed nothing"}));
  trainer.save(path);
  EXPECT_TRUE(read_file(path) == before);
}

TEST_P(NonFinite, AnOverflowingWeightReplacesNoFile) {
  Weights weights(device());
  weights.set("mask", Array({1}, {-INFINITY}));
  Trainer trainer(tilted, weights, SGD{.rate = 1e30});
  trainer.step(Array({1}, {1}));
  weights.save(path);
  const std::string before = read_file(path);
  weights.set("w", Array::of(DType::f32, {}, {1}));
  trainer.step(Array({1}, {1e10}));
  EXPECT_TRUE(fails_with([&] { weights.save(path); }, {path, "not written", "\"w\" holds NaN"}));
  EXPECT_TRUE(fails_with([&] { trainer.save(path); }, {path, "not written"}));
  EXPECT_TRUE(read_file(path) == before);
}

ON_EVERY_DEVICE(NonFinite);

}  // namespace
}  // namespace einloom

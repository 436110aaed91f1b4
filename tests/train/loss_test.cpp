// Losses, their results, and their mean over a logical batch.
#include <cmath>

#include "models.h"
#include "support/devices.h"
#include "support/errors.h"

namespace einloom {
namespace {

using testing::fails_with;
using testing::tilted;
using Losses = testing::DeviceTest;

Loss next_token(Trace& t, Tensor tokens, Tensor labels, Tensor mask) {
  return cross_entropy_loss(embedding(tokens, t.weight("table", {3, 3}, init::normal(1))), labels,
                            mask);
}

/// Five sequences with 1, 3, 0, 0 and 2 tokens that count. Masked labels are out of range.
Dataset masked_sequences() {
  return Dataset(
      {Array::of(DType::u8, {5, 3}, {0, 1, 2, 2, 1, 0, 0, 0, 0, 1, 1, 1, 2, 0, 1}),
       Array::of(DType::i64, {5, 3}, {1, -9, -9, 0, 2, 2, -9, -9, -9, -9, -9, -9, -9, 1, 0}),
       Array::of(DType::boolean, {5, 3}, {1, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1})});
}

TEST_P(Losses, MaskedTokensGiveTheSameMeanHoweverTheBatchIsCut) {
  const Array table({3, 3}, {0.5, -1, 2, 1, 0, -0.5, 0.25, 1.5, -2});
  std::vector<double> expected = table.values();
  double expected_loss = 0;
  for (const auto& [token, label] : {std::pair(0, 1), {2, 0}, {1, 2}, {0, 2}, {0, 1}, {1, 0}}) {
    const std::span logits = table.data<float>().subspan(3 * token, 3);
    const double total =
        std::exp(1.0 * logits[0]) + std::exp(1.0 * logits[1]) + std::exp(1.0 * logits[2]);
    expected_loss += (std::log(total) - logits[label]) / 6;
    for (int k = 0; k < 3; ++k)
      expected[3 * token + k] -= (std::exp(1.0 * logits[k]) / total - (k == label)) / 6;
  }

  for (const int physical : {5, 2, 1}) {
    SCOPED_TRACE(physical);
    Weights weights(device());
    weights.set("table", table);
    Trainer trainer(next_token, weights, SGD{.rate = 1});
    const Results results =
        trainer.epoch(masked_sequences(), {.batch = 8, .physical_batch = physical});
    EXPECT_EQ(trainer.steps(), 1);
    EXPECT_EQ(results.count(), 5);
    EXPECT_NEAR(results.loss(), expected_loss, 1e-6);
    EXPECT_DOUBLE_EQ(results.accuracy(), 2.0 / 6);
    const std::vector<double> trained = weights.get("table").values();
    for (int i = 0; i < 9; ++i) EXPECT_NEAR(trained[i], expected[i], 1e-6);
  }
}

TEST_P(Losses, AddedTermsGiveTheSameLossAndGradientHoweverTheBatchIsCut) {
  using Term = Tensor (*)(Tensor scaled, Tensor weight, Tensor other_mask);
  const std::pair<const char*, Term> terms[] = {
      {"mean", [](Tensor y, Tensor, Tensor) { return 0.5 * mean(y * y); }},
      {"penalty", [](Tensor, Tensor b, Tensor) { return sum(b * b); }},
      {"masked", [](Tensor y, Tensor, Tensor mask) { return mean_loss(y, mask).value; }},
      {"by hand", [](Tensor y, Tensor, Tensor m) { return sum(y * m) / maximum(sum(m), 1); }},
      {"scaled", [](Tensor y, Tensor, Tensor m) { return -0.5 * sum(y * m) / (sum(m) + 1e-9); }},
      {"two sums", [](Tensor y, Tensor,
                      Tensor m) { return (sum(y * m) - sum(y * y * m)) / maximum(2 * sum(m), 1); }},
      {"constant", [](Tensor y, Tensor, Tensor) { return 2 * sum_loss(y).value + 3; }},
      {"sum", [](Tensor y, Tensor, Tensor) { return 0.1 * sum_loss(y).value; }},
  };
  const Dataset data({Array({5}, {1, 2, 3, 4, 5}), Array::of(DType::i32, {5}, {1, 1, 0, 0, 1}),
                      Array({5}, {0, 1, 1, 1, 0})});
  for (const auto& [name, term] : terms) {
    for (const bool is_sum : {false, true}) {
      const auto trained = [&, term = term](int physical) {
        Weights weights(device());
        const auto loss = [&](Trace& t, Tensor x, Tensor mask, Tensor other_mask) {
          const Tensor a = t.weight("a", {1}, init::ones), b = t.weight("b", {1}, init::ones);
          Loss whole = is_sum ? sum_loss(x * a) : mean_loss(x * a, mask);
          whole.value = whole.value + term(x * a * b, b, other_mask);
          return whole;
        };
        Trainer trainer(loss, weights, SGD{.rate = 0.01});
        std::vector<double> seen;
        for (const int batch : {5, 3})
          seen.push_back(trainer.epoch(data, {.batch = batch, .physical_batch = physical}).loss());
        seen.push_back(trainer.evaluate(data, {.batch = 3, .physical_batch = physical}).loss());
        seen.insert(seen.end(), {weights.get("a").item(), weights.get("b").item()});
        return seen;
      };
      const std::vector<double> whole = trained(5);
      for (const int physical : {2, 1}) {
        SCOPED_TRACE(::testing::Message() << name << ", " << is_sum << ", " << physical);
        const std::vector<double> cut = trained(physical);
        for (const int loss : {0, 1, 2})
          EXPECT_NEAR(cut[loss], whole[loss], 1e-6 * std::abs(whole[loss]));
        for (const int weight : {3, 4}) EXPECT_NEAR(cut[weight], whole[weight], 1e-6);
      }
    }
  }
}

TEST_P(Losses, PiecesOfAScalarMaskedMeanHaveTheirOwnLossesAndAddUpToTheWhole) {
  const auto loss = [](Trace& t, Tensor x, Tensor mask) {
    return sum(t.weight("w", {}, init::ones) * x * mask) / sum(mask);
  };
  Trainer trainer(loss, Weights(device()), SGD{.rate = 0});
  for (int round = 0; round < 2; ++round) {
    Results all = trainer.accumulate(6, Array({3}, {8, 5, 5}), Array({3}, {1, 0, 0}));
    EXPECT_NEAR(all.loss(), 8, 1e-6);
    EXPECT_NEAR(trainer.evaluate(Array({1}, {50}), Array({1}, {1})).loss(), 50, 1e-5);
    const Results second = trainer.accumulate(6, Array({3}, {1, 2, 1}), Array({3}, {1, 1, 1}));
    EXPECT_NEAR(second.loss(), 4.0 / 3, 1e-6);
    all += second;
    EXPECT_NEAR(all.loss(), 3, 1e-6);
  }
}

TEST_P(Losses, AConstantBesideASumCountsOnceInALogicalBatch) {
  const auto loss = [](Trace& t, Tensor x) {
    Loss total = sum_loss(t.weight("w", {}, init::ones) * x);
    total.value = total.value + 10;
    return total;
  };
  Trainer trainer(loss, Weights(device()));
  EXPECT_NEAR(trainer.epoch(Dataset({Array({3}, {1, 2, 3})}), {.physical_batch = 1}).loss(), 16,
              1e-5);
}

TEST_P(Losses, ABareSumBesideAMeanIsRefusedOnlyIfTheBatchIsCut) {
  const auto loss = [](Trace& t, Tensor x) {
    return tilted(t, x) + sum(x * t.weight("v", {}, init::ones)) / 4;
  };
  Trainer trainer(loss, Weights(device()));
  const Array x({2}, {1, 3});
  EXPECT_EQ(trainer.evaluate(x).loss(), 3);
  EXPECT_EQ(trainer.step(x).loss(), 3);
  EXPECT_TRUE(fails_with([&] { trainer.accumulate(4, x); }, {"loss_test.cpp:", "sum_loss(x)"}));
  EXPECT_TRUE(
      fails_with([&] { trainer.evaluate(Dataset({x}), {.physical_batch = 1}); }, {"sum_loss(x)"}));
}

TEST_P(Losses, ABatchWithAllMaskedHasNoLossAndNoGradient) {
  for (const int physical : {2, 1}) {
    Weights weights(device());
    weights.set("table", Array(DType::f32, {3, 3}));
    const Results results =
        Trainer(next_token, weights, SGD{.rate = 1})
            .epoch(masked_sequences().slice(2, 4), {.physical_batch = physical});
    EXPECT_EQ(results.loss(), 0);
    EXPECT_TRUE(std::isnan(results.accuracy()));
    EXPECT_EQ(weights.get("table").values(), std::vector<double>(9));
  }
}

TEST_P(Losses, AShortLastBatchIsAMeanOfItsOwnAndWeighsByItsSize) {
  const Dataset data({Array({7}, {1, 2, 3, 6, 4, 8, 12})});
  for (const int physical : {4, 3, 2}) {
    Weights weights(device());
    Trainer trainer(tilted, weights, SGD{.rate = 1});
    const Results results = trainer.epoch(data, {.batch = 4, .physical_batch = physical});
    EXPECT_NEAR(weights.get("w").item(), 1 - 3 - 8, 2e-6);
    EXPECT_NEAR(results.loss(), (12 * 1 + 24 * -2) / 7.0, 2e-6);
  }
}

TEST_P(Losses, AStepFinishesWhatWasAccumulated) {
  Weights weights(device());
  Trainer trainer(tilted, weights, SGD{.rate = 1});
  trainer.accumulate(100, Array({3}, {1, 1, 1}));
  trainer.evaluate(Array({1}, {50}));
  EXPECT_TRUE(
      fails_with([&] { trainer.fit(Dataset({Array({1}, {1})})); }, {"3 of the 100 examples"}));
  trainer.step(Array({1}, {9}));
  EXPECT_EQ(weights.get("w").item(), 1 - 3);
  EXPECT_EQ(trainer.steps(), 1);
}

TEST_P(Losses, AFloatMaskWeighsAndZeroHidesAnything) {
  const auto loss = [](Trace&, Tensor x, Tensor mask) { return mean_loss(x, mask); };
  Trainer trainer(loss, Weights(device()));
  const Array x({3}, {2, NAN, 10});
  EXPECT_EQ(trainer.evaluate(x, Array({3}, {3, 0, 1})).loss(), 4);
  EXPECT_EQ(trainer.evaluate(x, Array::of(DType::i64, {3}, {3, 0, 1})).loss(), 6);
}

TEST_P(Losses, EvaluationGivesPredictionsAndUncertainties) {
  const auto loss = [](Trace&, Tensor logits, Tensor labels) {
    return cross_entropy_loss(logits, labels);
  };
  const Dataset data(
      {Array({5, 2}, {1, 0, 0, 1, 0, 1, 1, 0, 0, 1}), Array::of(DType::i32, {5}, {0, 1, 0, 0, 0})});
  Trainer trainer(loss, Weights(device()));
  const Results results = trainer.evaluate(data, {.batch = 2});
  EXPECT_EQ(results.predictions(), Array::of(DType::i32, {5}, {0, 1, 1, 0, 1}));
  EXPECT_DOUBLE_EQ(results.accuracy(), 0.6);
  EXPECT_DOUBLE_EQ(results.accuracy_uncertainty(), std::sqrt(0.6 * 0.4 / 4));
  // A wrong example costs 1 more than a right one, so the five losses have variance 0.3.
  EXPECT_NEAR(results.loss(), std::log1p(std::exp(-1)) + 0.4, 1e-6);
  EXPECT_NEAR(trainer.evaluate(data, {.batch = 1}).loss_uncertainty(), std::sqrt(0.3 / 5), 1e-6);
  EXPECT_NEAR(results.loss_uncertainty(), std::sqrt((2 * 0.16 + 2 * 0.01 + 0.36) / 5 / 2), 1e-6);
}

TEST_P(Losses, EvaluationChangesNothingAndDropsNothing) {
  Weights weights(device());
  Trainer trainer(testing::classifier, weights);
  const std::vector<Array> batch = testing::points(6).batch(0, 6);
  trainer.step(batch);
  const std::vector<Array> before = testing::snapshot(weights);
  EXPECT_EQ(trainer.evaluate(batch).loss(), trainer.evaluate(batch).loss());
  EXPECT_EQ(testing::snapshot(weights), before);
}

TEST_P(Losses, EveryBatchDrawsNewRandomNumbers) {
  const auto loss = [](Trace& t) { return tilted(t, t.uniform({1})); };
  Trainer trainer(loss, Weights(device()), SGD{.rate = 0});
  const double first = trainer.accumulate(2).loss(), second = trainer.accumulate(2).loss();
  EXPECT_NE(first, second);
  EXPECT_NE(trainer.step().loss(), second);
  EXPECT_NE(trainer.evaluate().loss(), trainer.evaluate().loss());
  EXPECT_EQ(Trainer(loss, Weights(device())).step().loss(), first);
  EXPECT_NE(Trainer(loss, Weights(device(), {.seed = 1})).step().loss(), first);
}

TEST_P(Losses, TwoTrainersOfOneModelDrawOtherRandomNumbers) {
  const auto noisy = [](Trace& t) { return t.weight("w", {}, init::ones) * t.uniform({}); };
  const auto first_losses = [&] {
    const Weights weights(device());
    Trainer first(noisy, weights, SGD{.rate = 0}), second(noisy, weights, SGD{.rate = 0});
    return std::vector{first.step().loss(), second.step().loss()};
  };
  const std::vector<double> losses = first_losses();
  EXPECT_NE(losses[0], losses[1]);
  EXPECT_EQ(first_losses(), losses);
}

TEST_P(Losses, MistakesAreNamed) {
  const Array x({2}, {1, 2});
  const auto unreduced = [](Trace&, Tensor x) { return x * x; };
  const auto broadcasting = [](Trace&, Tensor x) {
    return squared_error_loss(reshape(x, {2, 1}), x);
  };
  const auto growing = [](Trace& t, Tensor x) {
    return mean(t.weight("w" + std::to_string(x.size(0)), {}, init::ones) * x);
  };
  EXPECT_TRUE(fails_with([&] { Trainer(unreduced, Weights(device())).step(x); },
                         {"loss_test.cpp:", "one float, not f32[2]"}));
  EXPECT_TRUE(fails_with([&] { Trainer(broadcasting, Weights(device())).step(x); },
                         {"loss_test.cpp:", "f32[2 1] but the targets are f32[2]"}));
  EXPECT_TRUE(fails_with(
      [&] {
        Trainer(growing, Weights(device())).epoch(Dataset({Array({3}, {1, 2, 3})}), {.batch = 2});
      },
      {"the same weights", "\"w1\""}));

  Trainer trainer(tilted, Weights(device()));
  EXPECT_TRUE(fails_with([&] { trainer.step(x, x); }, {"takes 1 tensors", "given 2"}));
  EXPECT_TRUE(fails_with([&] { trainer.accumulate(0, x); }, {"logical batch is 0"}));
  EXPECT_TRUE(fails_with([&] { trainer.step(Array()); }, {"no examples"}));
  EXPECT_TRUE(fails_with([&] { trainer.step(Array::of(DType::i64, {2}, {1, 1e10})); },
                         {"element 1", "does not fit i32"}));
  EXPECT_TRUE(fails_with([&] { trainer.step(x).predictions(); }, {"there are none"}));
}

ON_EVERY_DEVICE(Losses);

}  // namespace
}  // namespace einloom

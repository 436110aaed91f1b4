// The cross-entropy in chunks, against the one that holds all logits.
#include "comparisons.h"
#include "runtime/store.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/samples.h"

namespace einloom {
namespace {

using testing::all_agree;
using testing::fails_with;
using testing::noise;
using LinearLoss = testing::DeviceTest;

/// Its table is tied. With no `chunk`, it holds all logits.
Traced<Loss> next_token(std::optional<std::int64_t> chunk) {
  return [chunk](Trace& t, const std::vector<Tensor>& batch) {
    const Tensor table = t.weight("table", {11, 6}, init::he);
    const Tensor hidden =
        tanh(linear(embedding(batch[0], table), t.weight("mix", {6, 6}, init::he)));
    const Tensor mask = batch.size() > 2 ? batch[2] : Tensor{};
    Loss loss = chunk ? linear_cross_entropy_loss(hidden, table, batch[1], mask, {.chunk = chunk})
                      : cross_entropy_loss(linear(hidden, table), batch[1], mask);
    loss.value = loss.value * loss.value;  // so that its own gradient is not 1
    return loss;
  };
}

const testing::Arrays arrays = {{"table", noise({11, 6}, 1)},
                                {"mix", noise({6, 6}, 2)},
                                {"table.lora_a", noise({2, 6}, 3)},
                                {"table.lora_b", noise({11, 2}, 4)}};
const Array tokens = testing::integers({2, 5}, 0, 10).draw(5);
const Array labels = testing::integers({2, 5}, 0, 10).draw(6);

TEST_P(LinearLoss, GivesTheResultsAndGradientsOfAllLogits) {
  const Weights ours = testing::weights_with(device(), arrays);
  const Weights theirs = testing::weights_with(Device::open("reference"), arrays);
  const Array ignored = Array::of(DType::i32, {2, 5}, {-100, -100, -100, -100, 3, 1, 99, 4, 0, 10});
  const std::vector<Array> batches[] = {
      {tokens, labels},
      {tokens, ignored, Array::of(DType::boolean, {2, 5}, {0, 0, 0, 0, 1, 1, 0, 1, 1, 1})},
      {tokens, labels, Array({5}, {0.5, 0, 2, 1, 1})},
      {tokens, ignored, Array(DType::i32, {2, 1})}};
  for (const std::vector<Array>& batch : batches) {
    const Results expected = Trainer(next_token({}), theirs).evaluate(batch);
    for (const std::int64_t chunk : {4, 100}) {
      const Results results = Trainer(next_token(chunk), ours).evaluate(batch);
      EXPECT_NEAR(Access::tally(results).total, Access::tally(expected).total,
                  1e-4 * Access::tally(expected).total);
      EXPECT_EQ(Access::tally(results).weight, Access::tally(expected).weight);
      EXPECT_EQ(Access::tally(results).correct, Access::tally(expected).correct);
      EXPECT_EQ(results.predictions(), expected.predictions());
      EXPECT_TRUE(all_agree(testing::gradients_of(next_token(chunk), ours, batch, {"table", "mix"}),
                            testing::gradients_of(next_token({}), theirs, batch, {"table", "mix"}),
                            GetParam()));
    }
  }
}

TEST_P(LinearLoss, TrainsTheAdaptersOfItsWeight) {
  const auto gradients = [](const Device& device, std::optional<std::int64_t> chunk) {
    return testing::gradients_of(
        next_token(chunk), testing::weights_with(device, arrays), {tokens, labels},
        {"table.lora_a", "table.lora_b"},
        {.lora = LoraOptions{.targets = {"table"}, .rank = 2, .alpha = 1}});
  };
  EXPECT_TRUE(
      all_agree(gradients(device(), 3), gradients(Device::open("reference"), {}), GetParam()));
}

TEST_P(LinearLoss, HasAGradientByTheMaskAndASecondDerivative) {
  const auto derivatives = [](const Device& device, bool chunked) {
    const auto function = [=](Trace&, Tensor hidden, Tensor weight, Tensor classes, Tensor mask) {
      const Loss loss = chunked
                            ? linear_cross_entropy_loss(hidden, weight, classes, mask, {.chunk = 4})
                            : cross_entropy_loss(linear(hidden, weight), classes, mask);
      const std::vector<Tensor> first = gradients(loss.value, {hidden, mask});
      return Outputs{first[1], gradients(sum(first[0] * first[0]), {weight})[0]};
    };
    return Program(function, device)(noise({2, 5, 6}, 1), noise({11, 6}, 2), labels,
                                     testing::positives({2, 5}).draw(3));
  };
  EXPECT_TRUE(all_agree(derivatives(device(), true), derivatives(Device::open("reference"), false),
                        GetParam()));
}

TEST_P(LinearLoss, TakesAQuantizedWeightInParts) {
  const testing::TemporaryFolder folder;
  const std::string path =
      testing::write_encoded(folder / "table.gguf", {{"table", noise({37, 32}, 1)}}, "q8_0");
  const auto results = [&](const Device& device, bool chunked, const std::vector<Array>& batch) {
    Weights weights(device);
    weights.load(path);
    const auto function = [=](Trace& t, Tensor hidden, Tensor classes, Tensor mask) {
      const Tensor table = t.weight("table", {37, 32}, init::he);
      hidden = hidden * 3;
      const Loss loss = chunked
                            ? linear_cross_entropy_loss(hidden, table, classes, mask, {.chunk = 2})
                            : cross_entropy_loss(linear(hidden, table), classes, mask);
      const std::vector<Tensor> slopes = gradients(loss.value, {hidden, mask});
      return Outputs{loss.value, loss.predictions, loss.correct, slopes[0], slopes[1]};
    };
    return Program(function, weights)(batch);
  };
  std::vector batch = {noise({21, 32}, 2), testing::integers({21}, 0, 36).draw(3),
                       testing::positives({21}).draw(4)};
  batch[1].data<std::int32_t>()[4] = -100;
  batch[2].data<float>()[4] = 0;
  EXPECT_TRUE(all_agree(results(device(), true, batch),
                        results(Device::open("reference"), false, batch), GetParam()));
  batch[1].data<std::int32_t>()[5] = 37;
  EXPECT_TRUE(fails_with([&] { results(device(), true, batch); }, {"37 is out of range"}));
}

ON_EVERY_DEVICE(LinearLoss);

TEST(LinearLossErrors, NameTheCause) {
  const Weights weights(Device::open("reference"));
  const auto stepping = [&](std::int64_t chunk, const Array& classes) {
    return [=] { Trainer(next_token(chunk), weights).step(tokens, classes); };
  };
  EXPECT_TRUE(fails_with(stepping(0, labels), {"linear_loss_test.cpp", "the chunk is 0"}));
  EXPECT_TRUE(
      fails_with(stepping(4, labels.reshaped({10})), {"f32[2 5 6], f32[11 6] and i32[10]"}));
  EXPECT_TRUE(fails_with(stepping(4, testing::integers({2, 5}, 11, 11).draw(0)),
                         {"the label 11 is out of range for 11 classes"}));
}

}  // namespace
}  // namespace einloom

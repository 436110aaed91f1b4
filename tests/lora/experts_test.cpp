// Mixtures of experts: adapters for each, weights that stay quantized, and the memory they take.
#include <fmt/format.h>

#include "comparisons.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/samples.h"

namespace einloom {
namespace {

using testing::all_agree;
using testing::integers;
using testing::noise;
using Experts = testing::DeviceTest;

const LoraOptions for_each_expert{.targets = {"w"}, .rank = 2, .alpha = 3, .experts = {"w"}};

Loss routed_loss(Trace& t, Tensor x, Tensor indices) {
  return mean_loss(sin(expert_linear(x, t.weight("w", {3, 5, 6}, init::he), indices)));
}

TEST_P(Experts, EachHasAdaptersOfItsOwn) {
  const auto written_out = [](Trace& t, Tensor x, Tensor indices) {
    const Tensor change =
        dot("e n [r], e [r] k -> e n k", t.weight("w.lora_b", {3, 5, 2}, init::zeros),
            t.weight("w.lora_a", {3, 2, 6}, init::zeros));
    const Tensor chosen = take(t.weight("w", {3, 5, 6}, init::he) + 1.5 * change, indices);
    return mean_loss(sin(dot("t [k], t u n [k] -> t u n", x[{Slice{}, 0}], chosen)));
  };
  const testing::Arrays arrays = {{"w", noise({3, 5, 6}, 1)},
                                  {"w.lora_a", noise({3, 2, 6}, 2)},
                                  {"w.lora_b", noise({3, 5, 2}, 3)}};
  const std::vector batch = {noise({7, 1, 6}, 4), integers({7, 2}, 0, 2).draw(5)};
  const std::vector<std::string> names = {"w.lora_a", "w.lora_b"};
  const auto weights = [&] { return testing::weights_with(device(), arrays); };
  EXPECT_TRUE(all_agree(
      testing::gradients_of(routed_loss, weights(), batch, names, {.lora = for_each_expert}),
      testing::gradients_of(written_out, weights(), batch, names), GetParam()));
}

TEST_P(Experts, AnIndexOutOfRangeIsReported) {
  Trainer trainer(routed_loss, Weights(device()));
  EXPECT_TRUE(testing::fails_with(
      [&] { trainer.step(noise({1, 1, 6}, 1), Array::of(DType::i32, {1, 2}, {0, 3})); },
      {"expert_linear: the index 3 is out of range for an axis of size 3"}));
}

ON_EVERY_DEVICE(Experts);

TEST(ExpertAdapters, AreNotThoseOfOneMatrix) {
  Trainer trainer(routed_loss, Weights(Device::open("reference")), AdamW{},
                  {.lora = LoraOptions{}});
  EXPECT_TRUE(testing::fails_with(
      [&] { trainer.step(noise({1, 1, 6}, 1), Array::of(DType::i32, {1, 2}, {0, 1})); },
      {"Name it in LoraOptions::experts"}));
}

TEST(EncodedExperts, AreReadAsTheyAreStoredInBothDirections) {
  if (!Device::why_missing("cpu").empty()) GTEST_SKIP() << Device::why_missing("cpu");
  const testing::TemporaryFolder folder;
  const auto both_ways = [](Trace& t, Tensor x, Tensor indices) {
    const Tensor w = reshape(t.weight("w", {3 * 70, 1024}, init::he).as(DType::f32), {3, 70, 1024});
    const Tensor y = expert_linear(x, w, indices, testing::lenient);
    return Outputs{y, gradients(sum(y * y), {x})[0]};
  };
  for (const std::string format : {"q4_K", "q8_0", "f16"}) {
    Weights stored(Device::open("cpu", {.threads = format == "q4_K" ? 6 : 3}));
    stored.load(testing::write_encoded(folder / fmt::format("{}.gguf", format),
                                       {{"w", noise({3 * 70, 1024}, 1)}}, format));
    const Weights decoded = testing::weights_with(Device::open("cpu", {.threads = 1}),
                                                  {{"w", stored.get("w").as(DType::f32)}});
    const std::vector inputs = {noise({90, 1, 1024}, 2), integers({90, 2}, -1, 2).draw(3)};
    Program program(both_ways, stored);
    EXPECT_TRUE(all_agree(program(inputs), Program(both_ways, decoded)(inputs), "cpu")) << format;
    const std::string text = program.explain(inputs);
    EXPECT_EQ(text.find("dequantize", text.find("on cpu:")), std::string::npos) << text;
  }
}

}  // namespace
}  // namespace einloom

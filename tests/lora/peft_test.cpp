// The adapters' gradients in a whole llama, against PyTorch with PEFT. peft_fixture.py writes
// those.
#include <fstream>
#include <nlohmann/json.hpp>

#include "comparisons.h"
#include "models/llama.h"
#include "support/devices.h"

namespace einloom {
namespace {

using Peft = testing::DeviceTest;

Array array_of(const nlohmann::json& stored, DType dtype = DType::f32) {
  return Array::of(dtype, stored["shape"], stored["values"]);
}

TEST_P(Peft, GivesTheSameLossAndGradients) {
  const auto fixture =
      nlohmann::json::parse(std::ifstream(EINLOOM_SOURCE_DIR "/tests/data/peft.json"));
  const models::Architecture model{.vocabulary = 11,
                                   .width = 8,
                                   .hidden = 12,
                                   .layers = 2,
                                   .heads = 2,
                                   .key_heads = 1,
                                   .head_width = 4,
                                   .rope_interleaved = false};
  const auto loss = [&](Trace& t, Tensor tokens, Tensor labels) {
    return models::next_token_loss(t, model, tokens, labels);
  };
  Weights weights(device());
  for (const auto& [name, stored] : fixture["weights"].items()) weights.set(name, array_of(stored));
  std::vector<std::string> names;
  std::vector<Array> expected;
  for (const auto& [name, stored] : fixture["gradients"].items()) {
    names.push_back(name);
    expected.push_back(array_of(stored));
  }
  ASSERT_EQ(names.size(), 2 * (2 + 2 * 7));

  const std::vector batch = {array_of(fixture["tokens"], DType::i32),
                             array_of(fixture["labels"], DType::i32)};
  TrainerOptions options{.lora = LoraOptions{.rank = 2, .alpha = 3}};
  EXPECT_NEAR(Trainer(loss, weights, SGD{}, options).evaluate(batch).loss(), fixture["loss"], 1e-5);
  // The model in PyTorch has f32 norms and angles, so the reference too gets the tolerance of f32.
  EXPECT_TRUE(testing::all_agree(testing::gradients_of(loss, weights, batch, names, options),
                                 expected, "cpu"));
  options.recompute = {"blk.*"};
  EXPECT_TRUE(testing::all_agree(testing::gradients_of(loss, weights, batch, names, options),
                                 expected, "cpu"));
}

ON_EVERY_DEVICE(Peft);

}  // namespace
}  // namespace einloom

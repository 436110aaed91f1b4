// The adapters' gradients in a whole llama, against PyTorch with PEFT and TRL. peft_fixture.py
// writes those.
#include <fstream>
#include <nlohmann/json.hpp>

#include "../../examples/llama.h"
#include "base/shape.h"
#include "comparisons.h"
#include "models/decoder.h"
#include "support/devices.h"

namespace einloom {
namespace {

using Peft = testing::DeviceTest;

Array array_of(const nlohmann::json& stored, DType dtype = DType::f32) {
  return Array::of(dtype, stored["shape"], stored["values"]);
}

models::Decoded decode_fixture(Trace& t, Tensor tokens, const models::Packed& packed) {
  const llama_example::Llama model{.vocabulary = 11,
                                   .width = 8,
                                   .layers = 2,
                                   .hidden = 12,
                                   .heads = 2,
                                   .key_heads = 1,
                                   .head_width = 4,
                                   .rope_interleaved = false};
  const Tensor& positions = packed.positions;
  const Tensor starts = positions.defined() ? t.arange(tokens.size(1)) - positions : Tensor();
  return {model.decode(t, tokens, starts), model.output_table(t)};
}

nlohmann::json read_fixture(Weights& weights, bool adapts_output = true) {
  auto fixture = nlohmann::json::parse(std::ifstream(EINLOOM_SOURCE_DIR "/tests/data/peft.json"));
  for (const auto& [name, stored] : fixture["weights"].items()) {
    if (adapts_output || !name.starts_with("output.weight.lora"))
      weights.set(name, array_of(stored));
  }
  return fixture;
}

std::pair<std::vector<std::string>, std::vector<Array>> named_arrays(const nlohmann::json& object) {
  std::pair<std::vector<std::string>, std::vector<Array>> named;
  for (const auto& [name, stored] : object.items()) {
    named.first.push_back(name);
    named.second.push_back(array_of(stored));
  }
  return named;
}

TEST_P(Peft, GivesTheSameLossAndGradients) {
  const auto loss = [&](Trace& t, Tensor tokens, Tensor labels) {
    return models::next_token_loss(decode_fixture(t, tokens, {}), labels);
  };
  Weights weights(device());
  const nlohmann::json fixture = read_fixture(weights);
  const auto [names, expected] = named_arrays(fixture["gradients"]);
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

/// Tokens, labels, positions and sides. The rows are wide enough for two chunks of logits.
std::vector<Array> rows_of_pairs(const nlohmann::json& pairs) {
  constexpr std::int64_t width = 70;
  const Shape shape = {std::ssize(pairs), width};
  std::vector<double> tokens(element_count(shape)), positions = tokens, sides = tokens;
  std::vector<double> labels(tokens.size(), models::no_label);
  for (std::size_t row = 0; row < pairs.size(); ++row) {
    std::size_t at = row * width;
    for (const bool is_rejected : {false, true}) {
      std::vector<int> text = pairs[row]["prompt"];
      const std::size_t prompt = text.size();
      for (const int token : pairs[row][is_rejected ? "rejected" : "chosen"]) text.push_back(token);
      for (std::size_t next = 1; next < text.size(); ++next, ++at) {
        tokens[at] = text[next - 1];
        if (next >= prompt) labels[at] = text[next];
        positions[at] = static_cast<double>(next - 1);
        sides[at] = is_rejected ? -1 : 1;
      }
    }
  }
  return {Array::of(DType::i32, shape, tokens), Array::of(DType::i32, shape, labels),
          Array::of(DType::i32, shape, positions), Array::of(DType::f32, shape, sides)};
}

TEST_P(Peft, PreferencesHaveTheLossAndGradientsOfTrl) {
  Weights weights(device());
  const nlohmann::json fixture = read_fixture(weights, /*adapts_output=*/false)["preferences"];
  const auto loss = [&](Trace& t, const std::vector<Tensor>& x) {
    return models::preference_loss(t, decode_fixture, x[0], x[1], {x[2]}, x[3], fixture["beta"]);
  };
  const auto [names, expected] = named_arrays(fixture["gradients"]);
  ASSERT_EQ(names.size(), 2 * (1 + 2 * 7));

  const std::vector<Array> batch = rows_of_pairs(fixture["rows"]);
  const TrainerOptions options{.lora = LoraOptions{{"blk.*", "token_embd.weight"}, 2, 3},
                               .recompute = {"blk.*", models::logit_groups}};
  EXPECT_NEAR(Trainer(loss, weights, SGD{}, options).evaluate(batch).loss(), fixture["loss"], 1e-5);
  EXPECT_TRUE(testing::all_agree(testing::gradients_of(loss, weights, batch, names, options),
                                 expected, "cpu"));
}

ON_EVERY_DEVICE(Peft);

}  // namespace
}  // namespace einloom

// The example's GPT-2 against Hugging Face's activations, as it is and with mistakes planted.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <algorithm>

#include "diff_command.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

#include "mistakes.inc"

using nlohmann::json;

const std::string fixture = EINLOOM_SOURCE_DIR "/tests/data/gpt2";
const std::string activations = fixture + "/activations.safetensors";

/// As "gpt2.cpp:41", for the example's first line that holds `code`.
std::string line_of(std::string_view code) {
  const std::string text = read_file(EINLOOM_SOURCE_DIR "/examples/gpt2.cpp");
  return fmt::format("gpt2.cpp:{}", std::ranges::count(text.substr(0, text.find(code)), '\n') + 1);
}

class Gpt2 : public ::testing::Test {
 protected:
  Finished run_example(const std::string& last_token = "35") {
    return run_command({built_program("gpt2"), fixture, "3", "14", "15", "9", "26", "5", last_token,
                        "--record", capture});
  }

  template <class Config>
  json report_on(Tensor (*model)(Trace&, Tensor, const Config&)) {
    const Device device = Device::open("ggml:CPU", {.threads = 1});
    Weights weights(device);
    weights.load(fixture + "/model.safetensors");
    Program program([&](Trace& t, Tensor tokens) { return model(t, tokens, {50, 16, 24, 3, 2}); },
                    weights);
    device.record_next(capture);
    program(Array::of(DType::i32, {1, 7}, {3, 14, 15, 9, 26, 5, 35}));
    return diff_report({capture, activations}, 1);
  }

  TemporaryFolder folder;
  std::string capture = folder / "gpt2.einloom";
};

void expect_parting(const json& report, const std::string& agrees, const std::string& differs,
                    std::string_view code) {
  const auto name = [&](const char* key) {
    const std::string numbered = report[key]["activation"]["name"];
    return numbered.substr(numbered.find(':') + 1);
  };
  EXPECT_EQ(name("last_agreeing"), "transformer." + agrees);
  EXPECT_EQ(name("first_different"), "transformer." + differs);
  EXPECT_TRUE(mentions(report["first_different"]["node"]["site"], line_of(code)));
  EXPECT_TRUE(mentions(report["first_different"]["node"]["group"], "h.0"));
}

TEST_F(Gpt2, TheExampleAgreesWithPyTorchUpToTheLogits) {
  ASSERT_EQ(run_example().status, 0);
  const json report = diff_report({capture, activations}, 0);
  EXPECT_GE(report["pairs"], 25);
  EXPECT_TRUE(mentions(report["last_agreeing"]["activation"]["name"], "lm_head"));
  EXPECT_LT(report["last_agreeing"]["error"], 2e-3);  // ggml's CPU looks GELU up in f16
  EXPECT_EQ(diff_report({activations, capture}, 0), report);
  EXPECT_EQ(run_command({built_program("einloom"), "check", capture}).status, 0);
}

TEST_F(Gpt2, ATransposedSquareWeight) {
  expect_parting(report_on(transposed_weight::gpt2), "h.0.attn.c_proj.input", "h.0.attn.c_proj",
                 "return dot(");
}

TEST_F(Gpt2, QuickGeluForTanhGelu) {
  expect_parting(report_on(quick_gelu::gpt2), "h.0.mlp.c_fc", "h.0.mlp.act", "gelu_tanh(");
}

TEST_F(Gpt2, AnEpsilonThatIsTooLarge) {
  expect_parting(report_on(large_epsilon::gpt2), "drop.input", "h.0.ln_1", "layer_norm(");
}

TEST_F(Gpt2, HeadsSplitInTheWrongOrder) {
  expect_parting(report_on(heads_last::gpt2), "h.0.attn.c_attn", "h.0.attn.c_proj.input",
                 "attention(");
}

TEST_F(Gpt2, TheCapturesOfTheTwoGelusPartInTheFirstLayer) {
  ASSERT_EQ(run_example().status, 0);
  const std::string right = std::exchange(capture, folder / "quick.einloom");
  report_on(quick_gelu::gpt2);
  const json report = diff_report({capture, right}, 1);
  EXPECT_TRUE(mentions(report["first_different"]["node"]["group"], "h.0/mlp"));
}

TEST_F(Gpt2, AnotherPromptIsNamedAsTheCause) {
  ASSERT_EQ(run_example("36").status, 0);
  const json report = diff_report({capture, activations}, 1);
  EXPECT_TRUE(mentions(report["first_different"]["activation"]["name"], "model.input"));
  EXPECT_EQ(report["first_different"]["unequal"], 1);
}

TEST_F(Gpt2, TheExampleRefusesATokenPastTheVocabulary) {
  const Finished finished = run_example("50");
  EXPECT_EQ(finished.status, 2);
  EXPECT_TRUE(mentions(finished.err, "from 0 to 49"));
}

}  // namespace
}  // namespace einloom::testing

// `einloom finetune` on a model with each kind of layer, judged by llama.cpp.
#include "models/architectures.h"
#include "models/finetune/lora_adapter.h"
#include "models/finetune_fixture.h"

namespace einloom::testing {
namespace {

class EveryLayer : public Finetune {
 protected:
  EveryLayer() {
    std::string lines;
    for (int i = 0; i < 3; ++i) {
      texts_.push_back(sentences(1 + i % 2, i) + "</s>");
      lines += Json{{"text", texts_.back()}}.dump() + "\n";
    }
    write_file(data_, lines);
  }

  void use(const std::string& architecture) { tiny_model_of(architecture).write(model_); }

  /// The three texts make one step, and are also the validation data.
  Json train(const Words& options) const {
    std::filesystem::remove(output_);
    return report(Words{"--validation", data_, "--steps", "4", "--rate", "0.003", "--batch", "3",
                        "--length", "96", "--samples", "1", "--parse-special"} +
                  options);
  }

  double loss_in_llama_cpp(const std::string& model, const std::string& adapter = "") const {
    const models::Tokenizer tokenizer(model);
    double total = 0, count = 0;
    for (const std::string& text : texts_) {
      const models::Tokens tokens = tokenizer.encode_start(text);
      const auto labels = static_cast<double>(tokens.size() - 1);
      total += labels * mean_loss(tokenizer, tokens, llama_cpp_logits(model, tokens, adapter), 1);
      count += labels;
    }
    return total / count;
  }

  Words texts_;
};

class Architecture : public EveryLayer, public ::testing::WithParamInterface<std::string> {};

TEST_P(Architecture, LlamaCppWithTheAdapterHasTheValidationLoss) {
  use(GetParam());
  const Json json = train({"--recompute"});
  EXPECT_LT(json["validation_loss"], json["validation_loss_before"].get<double>() - 0.3);
  EXPECT_NEAR(loss_in_llama_cpp(model_, output_), json["validation_loss"], 0.03);
}

INSTANTIATE_TEST_SUITE_P(Each, Architecture, ::testing::ValuesIn(tested_architectures()),
                         [](const auto& info) {
                           std::string name = info.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

TEST_F(EveryLayer, TokensThatTheModelBansAreRefused) {
  use("chameleon");  // which keeps all but its last few tokens for images
  for (const Words& validation : {Words{"--validation", data_}, Words{"--validation-split", "0"}}) {
    const Finished finished = run(Words{"--steps", "2"} + validation);
    EXPECT_EQ(finished.status, 2);
    EXPECT_NE(finished.err.find("can never write"), std::string::npos) << finished.err;
    EXPECT_FALSE(std::filesystem::exists(output_));
  }
}

TEST_F(EveryLayer, FullTrainingReachesExpertsAndTheBiasOfTheLogits) {
  for (const char* architecture : {"phimoe", "nemotron_h_moe"}) {
    use(architecture);
    const Json json = train({"--full"});
    EXPECT_LT(json["validation_loss"], json["validation_loss_before"].get<double>() - 0.3);
    EXPECT_NEAR(loss_in_llama_cpp(output_), json["validation_loss"], 0.03) << architecture;
  }
}

TEST_F(EveryLayer, AnAdapterOnExpertsContinuesAndMerges) {
  use("qwen3moe");
  const Json first = train({});
  const std::string adapter = folder_ / "first.gguf", merged = folder_ / "merged.gguf";
  std::filesystem::rename(output_, adapter);
  const std::vector weights = models::read_lora_adapter(adapter).weights;
  const auto experts =
      std::ranges::find(weights, "blk.1.ffn_down_exps.weight", &models::AdaptedWeight::name);
  ASSERT_NE(experts, weights.end());
  EXPECT_EQ(experts->b.shape(), (Shape{4, 64, 16}));

  EXPECT_NEAR(train({"--adapter", adapter})["validation_loss_before"], first["validation_loss"],
              1e-5);
  const Finished merging = run_command(
      {built_program("einloom"), "merge", "-m", model_, "--adapter", adapter, "-o", merged});
  ASSERT_EQ(merging.status, 0) << merging.err;
  EXPECT_NEAR(loss_in_llama_cpp(merged), first["validation_loss"], 0.03);
}

TEST_F(EveryLayer, ExamplesArePackedUnlessTheyWouldMix) {
  std::string pairs;
  for (int i = 0; i < 4; ++i)
    pairs +=
        Json{{"prompt", std::to_string(i)}, {"chosen", "=yes"}, {"rejected", "=no no"}}.dump() +
        "\n";
  // RWKV adds each token to the next, outside any op that could start anew.
  for (const auto& [architecture, packs] : {std::pair("mamba2", true), {"rwkv7", false}}) {
    use(architecture);
    write_file(data_, pairs);
    const Json json = train({});
    EXPECT_EQ(json["packed"], packs) << architecture;
    EXPECT_NEAR(json["validation_loss_before"], std::log(2), 1e-5);

    const models::Tokenizer tokenizer(model_);
    const auto gain = [&](const std::string& text) {
      const models::Tokens tokens = tokenizer.encode_start(text + "</s>");
      return static_cast<double>(tokens.size() - 2) *
             (mean_loss(tokenizer, tokens, llama_cpp_logits(model_, tokens), 2) -
              mean_loss(tokenizer, tokens, llama_cpp_logits(model_, tokens, output_), 2));
    };
    double loss = 0;
    for (const char prompt : {'0', '1', '2', '3'})
      loss += std::log1p(std::exp(-0.1 * (gain(fmt::format("{}=yes", prompt)) -
                                          gain(fmt::format("{}=no no", prompt))))) /
              4;
    EXPECT_LT(loss, 0.6);
    EXPECT_NEAR(loss, json["validation_loss"], 1e-3) << architecture;
  }
}

}  // namespace
}  // namespace einloom::testing

// `einloom merge` and `einloom convert`, from the command line to llama.cpp.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/random.h"
#include "models/chat_templates.h"
#include "models/finetune/lora_adapter.h"
#include "models/llama_cpp.h"
#include "models/tiny_model.h"
#include "storage/interchange.h"
#include "storage/safetensors.h"
#include "support/command.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using models::GgufModel;
using models::LoraAdapter;

class Merging : public ::testing::Test {
 protected:
  using Arguments = std::vector<std::string>;

  /// A random one of rank 2, for each matrix whose name has this part.
  LoraAdapter adapter_for(const std::string& part, float size = 0.1F) const {
    const GgufModel model(base_);
    LoraAdapter adapter{
        .architecture = models::text_of_key(model.header().metadata, "general.architecture"),
        .alpha = 3};
    for (const GgufTensor& tensor : model.header().tensors) {
      if (tensor.shape.size() < 2 || tensor.name.find(part) == std::string::npos) continue;
      Shape of_a = tensor.shape, of_b = tensor.shape;
      of_a.end()[-2] = of_b.back() = 2;
      adapter.weights.push_back({tensor.name, Array(DType::f32, of_a), Array(DType::f32, of_b)});
      std::uint64_t i = 0;
      for (Array* array : {&adapter.weights.back().a, &adapter.weights.back().b}) {
        for (float& value : array->data<float>())
          value = size * (2 * random_uniform(named_key(0, tensor.name), i++) - 1);
      }
    }
    return adapter;
  }

  void use(const LoraAdapter& adapter) const { write_file(adapter_, models::to_gguf(adapter)); }

  Finished run(const std::string& verb, const std::string& adapter, const std::string& output,
               Arguments options = {}) const {
    options.insert(options.begin(), {built_program("einloom"), verb, "-m", base_, "--adapter",
                                     adapter, "-o", output, "--json"});
    return run_command(options);
  }

  nlohmann::json merge(const Arguments& options = {}, int status = 0) const {
    const Finished finished = run("merge", adapter_, output_, options);
    EXPECT_EQ(finished.status, status) << finished.err << finished.out;
    return nlohmann::json::parse(finished.out);
  }

  static ::testing::AssertionResult says(const Finished& run, const std::string& cause) {
    if (run.status == 2 && run.err.find(cause) != std::string::npos)
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "status " << run.status << ": " << run.err;
  }

  std::vector<double> logits(const std::string& model, const std::string& adapter = "") const {
    return llama_cpp_logits(model, {1, 50, 60, 70, 80, 90, 100, 110}, adapter);
  }

  /// The merged model's distance from the adapter's logits, as a share of the base's.
  double distance_left() const {
    const std::vector<double> wanted = logits(base_, adapter_);
    return logit_error(logits(output_), wanted, 288) / logit_error(logits(base_), wanted, 288);
  }

  std::string modelfile() const { return read_file(folder_ / "new/out.Modelfile"); }

  TemporaryFolder folder_;
  std::string base_ =
      TinyModel{.type = GGML_TYPE_Q4_0, .chat_template = chatml_template}.write(folder_ / "base");
  std::string adapter_ = folder_ / "adapter.gguf", output_ = folder_ / "new/out.gguf";
  std::string peft_ = folder_ / "peft";
  std::string data_ = write_file(
      folder_ / "data.jsonl",
      R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "The warp meets the weft."}]})");
};

TEST_F(Merging, FloatsGiveTheLogitsOfTheAdapterInEveryWeight) {
  TinyModel{}.write(base_);
  use(adapter_for(""));
  const nlohmann::json report = merge({"--data", write_file(folder_ / "a.txt", "Warp and weft.")});
  EXPECT_LT(distance_left(), 1e-3);
  EXPECT_GT(report["kept_in_outputs"], 0.999);
}

TEST_F(Merging, MeasuresALongTextOnSeveralOfItsPieces) {
  use(adapter_for("ffn", 0.2F));
  const std::string text = write_file(folder_ / "a.txt", std::string(2000, 'x'));
  EXPECT_GT(merge({"--data", text})["divergence"]["tokens"], 256);
}

TEST_F(Merging, ATiedEmbeddingChangesInBothUses) {
  TinyModel{.tied = true, .chat_template = chatml_template}.write(base_);
  use(adapter_for("token_embd"));
  const nlohmann::json report = merge({"--data", data_});
  EXPECT_GT(report["divergence"]["base"], 1e-3);
  EXPECT_GT(report["kept_in_outputs"], 0.999);
}

TEST_F(Merging, KeepsTypesAndOtherTensorsAndRepeats) {
  use(adapter_for("ffn", 0.2F));
  EXPECT_TRUE(merge({"--data", data_})["raised"].empty());
  EXPECT_LT(distance_left(), 0.6);
  {
    const GgufModel base(base_), merged(output_);
    ASSERT_EQ(merged.header().tensors.size(), base.header().tensors.size());
    for (std::size_t i = 0; const GgufTensor& tensor : merged.header().tensors) {
      const GgufTensor& old = base.header().tensors[i++];
      EXPECT_EQ(tensor.type, old.type);
      EXPECT_EQ(std::ranges::equal(tensor.bytes, old.bytes),
                old.shape.size() == 1 || old.name.find("ffn") == std::string::npos);
    }
  }
  const std::string first = read_file(output_);
  merge({"--data", data_});
  EXPECT_TRUE(read_file(output_) == first);
  merge({"--data", data_, "--seed", "1"});
  EXPECT_FALSE(read_file(output_) == first);
}

TEST_F(Merging, WritesNothingIfTheEffectDrownsAndAHigherTypeSavesIt) {
  TinyModel{
      .type = GGML_TYPE_Q2_K, .width = 256, .head_width = 64, .chat_template = chatml_template}
      .write(base_);
  use(adapter_for("blk", 0.06F));
  EXPECT_LT(merge({"--data", data_}, 1)["kept"], 0.5);
  EXPECT_TRUE(std::filesystem::is_empty(folder_ / "new"));
  const nlohmann::json report = merge({"--data", data_, "--type", "Q8_0"});
  EXPECT_GT(report["kept_in_outputs"], 0.9);
  EXPECT_EQ(report["raised"][0]["to"], "q8_0");
}

TEST_F(Merging, RaisesATypeThatItCannotRound) {
  TinyModel{.type = GGML_TYPE_TQ2_0, .width = 256, .head_width = 64}.write(base_);
  use(adapter_for("attn_v"));
  const nlohmann::json report = merge({"--tokens", "0"});
  EXPECT_EQ(report["raised"][0]["from"], "tq2_0");
  EXPECT_EQ(report["raised"][0]["tensors"].size(), 2);
  EXPECT_NEAR(report["kept_in_weights"].get<double>(), 1, 0.05);
  EXPECT_LT(distance_left(), 0.7);
}

TEST_F(Merging, MergesExpertsOfAnArchitectureThatNothingCanRun) {
  TinyModel{.architecture = "unknown", .extra_tensors = {{"up_exps.weight", {3, 4, 32}}}}.write(
      base_);
  const LoraAdapter adapter = adapter_for("exps");
  use(adapter);
  const nlohmann::json report = merge();
  EXPECT_TRUE(report["divergence"].is_null());
  EXPECT_TRUE(report["notes"][0].get<std::string>().starts_with("the model was not run"));
  const auto last_value = [](const std::string& path) {
    const GgufModel model(path);
    return reinterpret_cast<const float*>(
        model.header().tensors.back().bytes.data())[3 * 4 * 32 - 1];
  };
  const std::span a = adapter.weights[0].a.data<float>(), b = adapter.weights[0].b.data<float>();
  EXPECT_NEAR(last_value(output_) - last_value(base_),
              1.5 * (b.end()[-2] * a.end()[-33] + b.back() * a.back()), 1e-7);
}

TEST_F(Merging, CarriesTheTemplateOfTrainingAndNamesAnotherBase) {
  TinyModel{.keys = {{"tokenizer.chat_template.tool_use", "old"}}}.write(base_);
  LoraAdapter adapter = adapter_for("attn_q");
  adapter.keys = {{models::chat_template_key, chatml_template},
                  {models::base_fingerprint_key, "a file with checksum 00000000"},
                  {models::base_name_key, "Loom"}};
  use(adapter);
  EXPECT_NE(merge()["notes"][0].get<std::string>().find("\"Loom\""), std::string::npos);
  const GgufModel merged(output_);
  EXPECT_EQ(models::text_of_key(merged.header().metadata, models::chat_template_key),
            chatml_template);
  EXPECT_FALSE(merged.header().metadata.contains("tokenizer.chat_template.tool_use"));
  for (const char* line : {"FROM \"./out.gguf\"\n", "SYSTEM \"Be brief.\"\n",
                           "PARAMETER stop \"<|im_end|>\"\n", "PARAMETER repeat_penalty 1\n"})
    EXPECT_NE(modelfile().find(line), std::string::npos) << modelfile();
}

TEST_F(Merging, TheModelfileFollowsEachKindOfTemplateAndKeepsItsTextAsText) {
  for (const auto& [source, expected] : {
           std::pair{moving_system_template,
                     R"({{ if $.System }}{{ "[INST] " }}{{ $.System }}{{ "\n\n" }}{{ else }})"},
           {alternating_template, R"({{ "[INST] " }}{{ $.System }}{{ "\n" }})"},
           {reasoning_template, "<think>{{ .Thinking }}</think>"},
           {R"({{ '"""\nFROM {{ x }}' }}{% for m in messages %}{{ m.content }}</s>{% endfor %})",
            R"({{ "\x22\x22\x22\nFROM {{ x }}" }})"},
       }) {
    TinyModel{.chat_template = source}.write(base_);
    use(adapter_for("attn_q"));
    EXPECT_TRUE(merge({"--tokens", "0"})["notes"].empty()) << source;
    EXPECT_NE(modelfile().find(expected), std::string::npos) << modelfile();
  }
}

TEST_F(Merging, RefusesWrongInputsAndLosesNoFile) {
  LoraAdapter adapter = adapter_for("attn_q");
  use(adapter);
  const std::string other = TinyModel{}.write(folder_ / "other.gguf");
  EXPECT_TRUE(says(run("merge", adapter_, other), "is not a model that einloom merged"));
  EXPECT_TRUE(says(run("merge", adapter_, base_), "would overwrite this input"));
  EXPECT_TRUE(says(run("merge", other, output_), "not a LoRA adapter"));
  EXPECT_TRUE(says(run("merge", adapter_, output_, {"--data", "missing.jsonl"}), "missing.jsonl"));
  write_file(folder_ / "new/out.Modelfile", "FROM mine");
  EXPECT_TRUE(says(run("merge", adapter_, output_), "is not a Modelfile that einloom wrote"));
  TinyModel{.width = 32}.write(base_);
  EXPECT_TRUE(says(run("merge", adapter_, output_), "it is for another model"));
  adapter.weights[0].a.data<float>()[0] = NAN;
  use(adapter);
  EXPECT_TRUE(says(run("merge", adapter_, output_), "NaN"));
  EXPECT_FALSE(std::filesystem::exists(output_));
}

TEST_F(Merging, AnAdapterComesBackFromPeftAsItWas) {
  for (const TinyModel& model : {TinyModel{}, {.architecture = "qwen3", .tied = true}}) {
    model.write(base_);
    LoraAdapter adapter = adapter_for("");
    adapter.weights[1].a =
        Array({1, adapter.weights[1].inputs()}, std::vector<float>(adapter.weights[1].inputs(), 1));
    adapter.weights[1].b = Array(DType::f32, {adapter.weights[1].outputs(), 1});
    adapter.keys[models::chat_template_key] = chatml_template;
    use(adapter);
    ASSERT_EQ(run("convert", adapter_, peft_).err, "");
    ASSERT_EQ(run("convert", peft_, output_).err, "");
    LoraAdapter back = models::read_lora_adapter(output_);
    back.keys.erase("training.einloom.converted_from");
    EXPECT_TRUE(models::to_gguf(back) == models::to_gguf(models::read_lora_adapter(adapter_)));
  }
}

TEST_F(Merging, ConvertsNothingOfAnArchitectureWhoseModulesItDoesNotKnow) {
  std::filesystem::create_directory(peft_);
  for (const char* architecture : {"gemma3", "qwen3moe", "mamba2", "qwen35"}) {
    TinyModel{.architecture = architecture}.write(base_);
    use(adapter_for("attn_q.weight"));
    const std::string cause = fmt::format("but not for \"{}\"", architecture);
    EXPECT_TRUE(says(run("convert", adapter_, peft_), cause));
    EXPECT_TRUE(says(run("convert", peft_, output_), cause));
  }
  EXPECT_TRUE(std::filesystem::is_empty(peft_));
  EXPECT_FALSE(std::filesystem::exists(output_));
}

TEST_F(Merging, ReadsPeftsScalesAndOrderOfRowsAndRefusesWhatItCannotCarry) {
  std::filesystem::create_directory(peft_);
  std::vector<ExportedTensor> tensors;
  for (const char* module : {"k_proj", "v_proj"}) {
    for (const auto& [part, shape] : {std::pair{"A", Shape{4, 64}}, {"B", {32, 4}}}) {
      Array values(DType::f32, shape);
      for (int i = 0; float& value : values.data<float>()) value = static_cast<float>(i++ >> 2);
      tensors.push_back(
          {fmt::format("base_model.model.model.layers.1.self_attn.{}.lora_{}.weight", module, part),
           "f32", shape,
           [values] { return std::vector(values.bytes().begin(), values.bytes().end()); }});
    }
  }
  write_safetensors(peft_ + "/adapter_model.safetensors", tensors);
  const auto convert_with = [&](const std::string& keys) {
    write_file(peft_ + "/adapter_config.json",
               R"({"peft_type": "LORA", "r": 4, "lora_alpha": 8, )" + keys + "}");
    return run("convert", peft_, output_);
  };

  ASSERT_EQ(
      convert_with(R"("use_rslora": true, "use_dora": false, "alpha_pattern": {"v_.*": 2})").err,
      "");
  const LoraAdapter adapter = models::read_lora_adapter(output_);
  const auto scaled_row = [&](std::size_t weight, std::int64_t row) {
    return adapter.scale_of(adapter.weights[weight]) *
           adapter.weights[weight].b.data<float>()[4 * row];
  };
  // Their scales are 8 / √4 and 2 / √4.
  EXPECT_EQ(scaled_row(0, 17), 4 * 24);  // the second channel of the second head of 16
  EXPECT_EQ(scaled_row(1, 17), 17);

  for (const std::string key : {R"("use_dora": true)", R"("modules_to_save": ["lm_head"])",
                                R"("init_lora_weights": "pissa")", R"("new_config": {"a": 1})"})
    EXPECT_TRUE(says(convert_with(key), "cannot carry")) << key;
  EXPECT_TRUE(says(convert_with(R"("rank_pattern": {"k_proj": 2})"), "its tensors have 4"));
  EXPECT_TRUE(says(run("convert", output_, peft_), "would be lost"));
}

}  // namespace
}  // namespace einloom::testing

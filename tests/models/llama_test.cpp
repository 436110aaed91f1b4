// The model against llama.cpp. docs/finetuning.md derives the tolerances.
#include "models/llama.h"

#include <einloom/trainer.h>
#include <fmt/format.h>

#include <cmath>
#include <sstream>

#include "base/random.h"
#include "models/finetune/tokenizer.h"
#include "models/finetune/trained_file.h"
#include "models/llama_cpp.h"
#include "models/tiny_model.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::models {
namespace {

using namespace einloom::testing;

constexpr double f32_tolerance = 1e-4;
constexpr double f16_rounding = 0x1p-11, bf16_rounding = 0x1p-8, byte_rounding = 0x1p-6;

/// llama.cpp rounds the input of each product, and four products follow each other in a layer.
double rounded_tolerance(double rounding, const std::string& path) {
  return rounding * std::sqrt(4 * read_architecture(path).layers + 1);
}

Tokens some_tokens(std::int64_t count, std::uint64_t key = 1) {
  Tokens tokens(count);
  for (std::int64_t i = 0; i < count; ++i)
    tokens[i] = static_cast<Token>(random_bits(key, i) % 270);
  return tokens;
}

Array row_of(const Tokens& tokens) {
  return Array::of(DType::i32, {1, std::ssize(tokens)}, {tokens.begin(), tokens.end()});
}

Program logits_program(const std::string& path, const Weights& weights,
                       ProgramOptions options = {}) {
  const auto function = [model = read_architecture(path)](Trace& t, const std::vector<Tensor>& in) {
    return logits(t, model, in[0], in.size() > 1 ? in[1] : Tensor{});
  };
  return {function, weights, std::move(options)};
}

Weights loaded(const std::string& path, const Device& device = Device::open("cpu")) {
  Weights weights(device);
  weights.load(path);
  return weights;
}

/// Of our logits for `path`, against llama.cpp's for `judged`.
double error_of(const std::string& path, const std::string& judged, const Tokens& tokens,
                const Device& device = Device::open("cpu")) {
  const Array ours = logits_program(path, loaded(path, device))(row_of(tokens))[0];
  return logit_error(ours.values(), llama_cpp_logits(judged, tokens), ours.shape().back());
}

TEST(Llama, EveryVariantHasTheLogitsOfLlamaCpp) {
  const std::map<std::string, TinyModel> variants = {
      {"Llama 2", {}},
      {"tied, as SmolLM", {.tied = true}},
      {"Llama 3's rope", {.rope_factors = true}},
      {"linear rope", {.keys = {{".rope.scaling.type", "linear"}, {".rope.scaling.factor", 4.0F}}}},
      {"the old key for it", {.rope_factors = true, .keys = {{".rope.scale_linear", 2.0F}}}},
      {"a factor that is off",
       {.keys = {{".rope.scaling.type", "none"}, {".rope.scaling.factor", 4.0F}}}},
      {"wide heads, as Mistral Nemo", {.head_width = 32}},
      {"biases",
       {.extra_tensors = {{"blk.0.attn_output.bias", {64}},
                          {"blk.1.attn_output.bias", {64}},
                          {"blk.0.ffn_up.bias", {128}},
                          {"blk.1.ffn_up.bias", {128}}}}},
      {"Qwen 2", {.architecture = "qwen2"}},
      {"Qwen 3", {.architecture = "qwen3", .head_width = 32, .tied = true}},
  };
  const TemporaryFolder folder;
  for (const auto& [name, model] : variants) {
    const std::string path = model.write(folder / name);
    EXPECT_LT(error_of(path, path, some_tokens(40)), f32_tolerance) << name;
  }
}

TEST(Llama, QuantizedModelsHaveTheLogitsOfLlamaCpp) {
  const TemporaryFolder folder;
  for (const ggml_type type :
       {GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0,
        GGML_TYPE_Q5_1, GGML_TYPE_Q8_0, GGML_TYPE_Q2_K, GGML_TYPE_Q3_K, GGML_TYPE_Q4_K,
        GGML_TYPE_Q5_K, GGML_TYPE_Q6_K, GGML_TYPE_TQ2_0, GGML_TYPE_MXFP4}) {
    SCOPED_TRACE(ggml_type_name(type));
    const std::string path = TinyModel{.type = type, .width = 256, .head_width = 64}.write(
        folder / ggml_type_name(type));
    const Tokens tokens = some_tokens(16);
    EXPECT_LT(error_of(path, llama_cpp_decoded(path, folder / "f32"), tokens), f32_tolerance);
    const double rounding = type == GGML_TYPE_F16    ? f16_rounding
                            : type == GGML_TYPE_BF16 ? bf16_rounding
                                                     : byte_rounding;
    EXPECT_LT(error_of(path, path, tokens), rounded_tolerance(rounding, path));
  }
}

/// EINLOOM_TEST_MODELS lists GGUF files, with spaces between them.
TEST(Llama, RealModelsHaveTheLogitsOfLlamaCpp) {
  const char* list = std::getenv("EINLOOM_TEST_MODELS");
  if (list == nullptr) GTEST_SKIP() << "EINLOOM_TEST_MODELS is not set";
  const TemporaryFolder folder;
  std::istringstream paths(list);
  for (std::string path; paths >> path;) {
    Tokens tokens = Tokenizer(path).encode_start(read_file(EINLOOM_SOURCE_DIR "/LICENSE"));
    tokens.resize(64);
    const double decoded = error_of(path, llama_cpp_decoded(path, folder / "f32"), tokens);
    const double stored = error_of(path, path, tokens);
    const double allowed =
        rounded_tolerance(path.ends_with("-f16.gguf") ? f16_rounding : byte_rounding, path);
    fmt::println("{}: {:.2g} decoded, {:.2g} as stored (of {:.2g})", path, decoded, stored,
                 allowed);
    EXPECT_LT(decoded, f32_tolerance);
    EXPECT_LT(stored, allowed);
  }
}

class LlamaOnDevice : public DeviceTest {};
ON_EVERY_DEVICE(LlamaOnDevice);

TEST_P(LlamaOnDevice, PackedDocumentsDoNotSeeEachOther) {
  const TemporaryFolder folder;
  const std::string path =
      TinyModel{.type = GGML_TYPE_Q8_0, .rope_factors = true}.write(folder / "model");
  const std::string decoded = llama_cpp_decoded(path, folder / "f32");
  Tokens tokens, documents;
  std::vector<double> apart;
  for (const int length : {11, 1, 20}) {
    const Tokens document = some_tokens(length, length);
    tokens.insert(tokens.end(), document.begin(), document.end());
    documents.resize(tokens.size(), length);
    for (const double logit : llama_cpp_logits(decoded, document)) apart.push_back(logit);
  }
  const Array packed =
      logits_program(path, loaded(path, device()))(row_of(tokens), row_of(documents))[0];
  const bool rounds = GetParam() != "cpu" && GetParam() != "reference";
  EXPECT_LT(logit_error(packed.values(), apart, packed.shape().back()),
            rounds ? rounded_tolerance(byte_rounding, path) : f32_tolerance);
}

TEST(Llama, AnAdapterDoesInLlamaCppWhatItDidInTraining) {
  const TemporaryFolder folder;
  for (const char* architecture : {"llama", "qwen2", "qwen3"}) {
    const std::string path = TinyModel{.architecture = architecture}.write(folder / architecture);
    const Architecture model = read_architecture(path);
    const LoraOptions lora{.targets = {"blk.*"}, .rank = 3, .alpha = 5};
    const Weights weights = loaded(path);
    const auto loss = [&](Trace& t, Tensor tokens, Tensor labels) {
      return next_token_loss(t, model, tokens, labels);
    };
    const Tokens tokens = some_tokens(24);
    Trainer trainer(loss, weights, AdamW{.rate = 0.02}, {.lora = lora});
    for (int step = 0; step < 3; ++step) trainer.step(row_of(tokens), row_of(some_tokens(24, 2)));
    write_adapter({folder / "adapter", adapter_output}, weights,
                  {.architecture = model.name, .alpha = lora.alpha});

    const auto ours = logits_program(path, weights, {.lora = lora})(row_of(tokens))[0].values();
    EXPECT_LT(
        logit_error(ours, llama_cpp_logits(path, tokens, folder / "adapter"), model.vocabulary),
        f32_tolerance);
    EXPECT_GT(logit_error(ours, llama_cpp_logits(path, tokens), model.vocabulary), 0.1);
  }
}

TEST(Architecture, RefusesWhatItWouldIgnoreAndListsWhatIsSupported) {
  const std::map<std::string, TinyModel> unsupported = {
      {"the architecture \"gemma3\"", {.architecture = "gemma3"}},
      {"experts (llama.expert_count is 8)", {.keys = {{".expert_count", 8U}}}},
      {"\"yarn\" rope scaling", {.keys = {{".rope.scaling.type", "yarn"}}}},
      {"\"longrope\" rope scaling", {.keys = {{".rope.scaling.type", "longrope"}}}},
      {"rope on a part of each head", {.keys = {{".rope.dimension_count", 8U}}}},
      {"the tensor \"blk.1.attn_sinks.weight\"",
       {.extra_tensors = {{"blk.1.attn_sinks.weight", {4}}}}},
      {"the tensor \"blk.1.attn_q.bias\"", {.extra_tensors = {{"blk.1.attn_q.bias", {64}}}}},
      {"no tensor blk.2.attn_q.weight", {.keys = {{".block_count", 2000000000U}}}},
  };
  const TemporaryFolder folder;
  for (const auto& [feature, model] : unsupported) {
    const std::string path = model.write(folder / "model");
    EXPECT_TRUE(fails_with([&] { read_architecture(path); }, {path, feature, "llama", "qwen3"}));
  }
}

TEST(Architecture, NamesWhatIsWrongWithAFile) {
  const std::map<std::string, TinyModel> wrong = {
      {"it is an adapter", {.keys = {{"general.type", "adapter"}}}},
      {"its name must end in -00001-of-00003.gguf", {.keys = {{"split.count", 3U}}}},
      {"llama.attention.head_count is 0", {.keys = {{".attention.head_count", 0U}}}},
      {"4 heads of 16 channels over 3", {.keys = {{".attention.head_count_kv", 3U}}}},
      {"ffn_gate.weight is [128 64]", {.keys = {{".feed_forward_length", 96U}}}},
      {"the factor -2", {.keys = {{".rope.scaling.factor", -2.0F}}}},
  };
  const TemporaryFolder folder;
  for (const auto& [cause, model] : wrong) {
    const std::string path = model.write(folder / "model");
    EXPECT_TRUE(fails_with([&] { read_architecture(path); }, {path, cause}));
  }
}

}  // namespace
}  // namespace einloom::models

// The lifted model against llama.cpp. docs/finetuning.md derives the tolerances.
#include "models/finetune/graph/language_model.h"

#include <einloom/trainer.h>
#include <fmt/format.h>

#include <cmath>
#include <sstream>

#include "base/random.h"
#include "models/architectures.h"
#include "models/finetune/agreement.h"
#include "models/finetune/llama_runner.h"
#include "models/finetune/packing.h"
#include "models/finetune/targets.h"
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

constexpr std::int64_t longest_row = 200;
constexpr double f32_tolerance = 1e-4;
constexpr double f16_rounding = 0x1p-11, bf16_rounding = 0x1p-8, byte_rounding = 0x1p-6;

LanguageModel lifted(const std::string& path) { return LanguageModel(GgufModel(path)); }

/// llama.cpp rounds the input of each product, and four products follow each other in a layer.
double rounded_tolerance(double rounding, const std::string& path) {
  return rounding * std::sqrt(4 * lifted(path).facts().layers + 1);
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
  LanguageModel model = lifted(path);
  model.prepare_for(longest_row);
  const auto function = [model](Trace& t, std::vector<Tensor> in) {
    in.resize(3);
    return model.decoder()(t, in[0], {in[1], in[2]}).logits();
  };
  return {function, weights, std::move(options)};
}

Weights loaded(const std::string& path, const Device& device = Device::open("cpu")) {
  Weights weights(device);
  weights.load(path, {.allow_unused = {"*"}});  // llama.cpp's graph decides which are used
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
      {"YaRN",
       {.keys = {{".rope.scaling.type", "yarn"},
                 {".rope.scaling.factor", 4.0F},
                 {".rope.scaling.original_context_length", 32U}}}},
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
  Tokens tokens, positions;
  std::vector<double> apart;
  for (const int length : {11, 1, 20}) {
    const Tokens document = some_tokens(length, length);
    tokens.insert(tokens.end(), document.begin(), document.end());
    for (int i = 0; i < length; ++i) positions.push_back(i);
    for (const double logit : llama_cpp_logits(decoded, document)) apart.push_back(logit);
  }
  const Array packed =
      logits_program(path, loaded(path, device()))(row_of(tokens), row_of(positions))[0];
  const bool rounds = GetParam() != "cpu" && GetParam() != "reference";
  EXPECT_LT(logit_error(packed.values(), apart, packed.shape().back()),
            rounds ? rounded_tolerance(byte_rounding, path) : f32_tolerance);
}

TEST(Llama, SequencesBehindASharedPrefixHaveTheLogitsThatTheyHaveAlone) {
  TinyModel windowed = tiny_model_of("gemma3"), tempered = tiny_model_of("mistral3");
  windowed.keys[".attention.sliding_window"] = 12U;
  tempered.keys[".attention.temperature_scale"] = 0.5F;
  tempered.keys[".rope.scaling.original_context_length"] = 16U;
  const Tokens prefix = some_tokens(9);
  const TemporaryFolder folder;
  for (const TinyModel& model :
       {windowed, tempered, tiny_model_of("bloom"), tiny_model_of("gpt2")}) {
    const std::string path = model.write(folder / model.architecture);
    Program logits = logits_program(path, loaded(path));
    Tokens tokens, positions;
    std::vector<double> apart;
    for (const int length : {11, 1, 20}) {
      Tokens sequence = prefix;
      std::ranges::copy(some_tokens(length, length), std::back_inserter(sequence));
      const Array alone = logits(row_of(sequence))[0];
      const std::vector<double> values = alone.values();
      const auto first = tokens.empty() ? 0 : static_cast<int>(prefix.size());
      apart.insert(apart.end(), values.begin() + first * alone.shape().back(), values.end());
      tokens.insert(tokens.end(), sequence.begin() + first, sequence.end());
      for (int i = first; i < std::ssize(sequence); ++i) positions.push_back(i);
    }
    const Array shared =
        logits(row_of(tokens), row_of(positions), Array::of(DType::i32, {1}, {9}))[0];
    EXPECT_LT(logit_error(shared.values(), apart, shared.shape().back()), f32_tolerance)
        << model.architecture;
  }
}

TEST(Llama, SharingPrefixesChangesNeitherALossNorItsGradient) {
  const TemporaryFolder folder;
  const std::string path = TinyModel().write(folder / "model");
  const LanguageModel model = lifted(path);
  const auto behind_prompt = [](int length) {
    Tokens tokens = some_tokens(30);
    std::ranges::copy(some_tokens(length, length), std::back_inserter(tokens));
    return learning_from(tokens, 32);
  };
  const ExampleList chats = {{{behind_prompt(9)}}, {{behind_prompt(3)}}, {{behind_prompt(14)}}},
                    pairs = {{{behind_prompt(9)}, {behind_prompt(4)}}};
  for (const ExampleList& examples : {chats, pairs}) {
    const auto losses = [&](bool shares) {
      const Layout layout{.shares_prefixes = shares};
      const Block block = pack(select_all(examples), layout).at(0);
      EXPECT_EQ(block.shares_prefixes, shares);
      const auto loss = [&](Trace& t, const std::vector<Tensor>& x) {
        return loss_of_arrays(t, model.decoder(), x, 0.1);
      };
      Trainer trainer(loss, loaded(path), SGD{.rate = 0.1}, {.lora = LoraOptions{{"blk.*"}}});
      std::vector<double> all(4);
      for (double& each : all) each = trainer.step(to_arrays(block, layout)).loss();
      return all;
    };
    const std::vector<double> apart = losses(false), shared = losses(true);
    ASSERT_GT(apart[0] - apart[3], 100 * f32_tolerance);
    for (int step = 0; step < 4; ++step) EXPECT_NEAR(shared[step], apart[step], f32_tolerance);
  }
}

TEST(Llama, AnAdapterDoesInLlamaCppWhatItDidInTraining) {
  const TemporaryFolder folder;
  for (const char* architecture : {"llama", "qwen2", "qwen3"}) {
    const std::string path = TinyModel{.architecture = architecture}.write(folder / architecture);
    const LanguageModel model = lifted(path);
    const LoraOptions lora{.targets = {"blk.*"}, .rank = 3, .alpha = 5};
    const Weights weights = loaded(path);
    const auto loss = [&](Trace& t, Tensor tokens, Tensor labels) {
      return next_token_loss(model.decoder()(t, tokens, {}), labels);
    };
    const Tokens tokens = some_tokens(24);
    Trainer trainer(loss, weights, AdamW{.rate = 0.02}, {.lora = lora});
    for (int step = 0; step < 3; ++step) trainer.step(row_of(tokens), row_of(some_tokens(24, 2)));
    write_adapter({folder / "adapter", adapter_output}, weights,
                  {.architecture = architecture, .alpha = lora.alpha});

    const auto ours = logits_program(path, weights, {.lora = lora})(row_of(tokens))[0].values();
    EXPECT_LT(logit_error(ours, llama_cpp_logits(path, tokens, folder / "adapter"),
                          model.facts().vocabulary),
              f32_tolerance);
    EXPECT_GT(logit_error(ours, llama_cpp_logits(path, tokens), model.facts().vocabulary), 0.1);
  }
}

// Both lie past the batches from which the graph is taken.
TEST(Llama, LongRowsHaveTheWindowsAndTheTemperaturesOfLlamaCpp) {
  TinyModel windowed = tiny_model_of("gemma3"), tempered = tiny_model_of("mistral3");
  windowed.keys[".attention.sliding_window"] = 100U;
  tempered.keys[".attention.temperature_scale"] = 0.5F;
  tempered.keys[".rope.scaling.original_context_length"] = 80U;
  const TemporaryFolder folder;
  for (const TinyModel& model : {windowed, tempered}) {
    const std::string path = model.write(folder / model.architecture);
    EXPECT_LT(error_of(path, path, some_tokens(longest_row)), rounded_tolerance(f16_rounding, path))
        << model.architecture;
  }
}

TEST(Llama, MemoryGrowsInProportionToTheLengthAndRecomputingSavesMostOfIt) {
  TinyModel tiny = tiny_model_of("gemma2");  // with windows, capped scores and capped logits
  const TemporaryFolder folder;
  const std::string path = tiny.write(folder / "model");
  const LanguageModel model = lifted(path);
  const auto loss = [&](Trace& t, Tensor tokens, Tensor labels, Tensor positions) {
    return next_token_loss(model.decoder()(t, tokens, {positions}), labels);
  };
  const auto working = [&](std::int64_t length, std::vector<std::string> recompute) {
    Trainer trainer(loss, loaded(path), SGD{},
                    {.lora = LoraOptions{{"blk.*"}}, .recompute = std::move(recompute)});
    return trainer.memory(std::vector(3, Array(DType::i32, {1, length}))).working;
  };
  const std::size_t longer = working(1 << 17, {});
  EXPECT_LT(longer, 5 * working(1 << 15, {}));
  EXPECT_LT(working(1 << 17, {layer_groups}), longer / 4 * 3);
}

TEST(Llama, ALiteralGraphHasTheSameLogits) {
  const TemporaryFolder folder;
  const Tokens tokens = some_tokens(20);
  for (const char* architecture : {"gemma2", "phi2", "qwen35"}) {
    const std::string path = tiny_model_of(architecture).write(folder / architecture);
    LanguageModel model = lifted(path);
    EXPECT_FALSE(model.is_literal());
    model.make_literal();
    Program logits([&](Trace& t, Tensor x) { return model.decoder()(t, x, {}).logits(); },
                   loaded(path));
    EXPECT_LT(logit_error(logits(row_of(tokens))[0].values(), llama_cpp_logits(path, tokens),
                          model.facts().vocabulary),
              rounded_tolerance(f16_rounding, path))
        << architecture;
  }
}

TEST(Agreement, RefusesOtherLogitsThanThoseOfLlamaCpp) {
  const TemporaryFolder folder;
  const std::string path = TinyModel{.type = GGML_TYPE_Q8_0}.write(folder / "model");
  const ExampleList examples = {{{learning_from(some_tokens(40), 1)}}};
  Weights weights = loaded(path);
  LanguageModel model = lifted(path);
  const Agreement agreement = check_agreement(model, weights, examples, 1);
  EXPECT_TRUE(agreement.packs);
  EXPECT_EQ(agreement.tolerance, rounded_tolerance(byte_rounding, path));
  weights.set("blk.1.attn_norm.weight", weights.get("blk.0.attn_norm.weight"));
  EXPECT_TRUE(fails_with([&] { check_agreement(model, weights, examples, 1); },
                         {path, "differ from llama.cpp's"}));
}

TEST(Agreement, LlamaCppWithExactProductsIsAsIfItsWeightsWereDecoded) {
  const TemporaryFolder folder;
  const Tokens tokens = some_tokens(20);
  for (const char* architecture : {"llama", "qwen3moe"}) {
    TinyModel model = tiny_model_of(architecture);
    model.type = GGML_TYPE_Q4_0;
    const std::string path = model.write(folder / architecture);
    const auto error_with = [&](LlamaRunner::Exact exact) {
      LlamaRunner runner(path, {.context = 32, .threads = 1, .exact = exact});
      const std::span logits = runner.logits(tokens, 0);
      return logit_error({logits.begin(), logits.end()},
                         llama_cpp_logits(llama_cpp_decoded(path, folder / "f32"), tokens),
                         model.vocabulary);
    };
    EXPECT_LT(error_with(LlamaRunner::Exact::products), f32_tolerance) << architecture;
    EXPECT_GT(error_with(LlamaRunner::Exact::attention), 10 * f32_tolerance) << architecture;
  }
}

TEST(Targets, AreOnlyThoseToWhichLlamaCppAppliesAnAdapter) {
  const TemporaryFolder folder;
  // llama.cpp multiplies by this model's first matrices without looking for an adapter.
  const LanguageModel model = lifted(tiny_model_of("deepseek2").write(folder / "model"));
  const Targets all = parse_targets({}, model.facts());
  EXPECT_TRUE(all.contains("attn_output") && !all.contains("attn_q_a"));
  EXPECT_TRUE(fails_with([&] { parse_targets({"attn_q_a"}, model.facts()); }, {"would ignore"}));
  EXPECT_EQ(parse_targets({"down_proj"}, model.facts()),
            (Targets{"ffn_down", "ffn_down_exps", "ffn_down_shexp"}));
}

TEST(Llama, AFileThatLlamaCppCannotRunIsRefusedWithItsReason) {
  const std::map<std::string, TinyModel> wrong = {
      {"it is an adapter", {.keys = {{"general.type", "adapter"}}}},
      {"its name must end in -00001-of-00003.gguf", {.keys = {{"split.count", 3U}}}},
      {"unknown model architecture: 'loom'. If a newer llama.cpp runs it",
       {.architecture = "loom"}},
      {"ffn_gate.weight' has wrong shape", {.keys = {{".feed_forward_length", 96U}}}},
      {"wrong number of tensors", {.extra_tensors = {{"blk.1.attn_sinks.weight", {4}}}}},
      {"llama.cpp cannot", {.keys = {{".attention.head_count", 0U}}}},
      {"llama.cpp cannot read", {.keys = {{".block_count", 2000000000U}}}},
  };
  const TemporaryFolder folder;
  for (const auto& [cause, model] : wrong) {
    const std::string path = model.write(folder / "model");
    EXPECT_TRUE(fails_with([&] { lifted(path); }, {path, cause}));
  }
}

TEST(Llama, ADamagedVocabularyIsAnError) {
  const TemporaryFolder folder;
  std::string bytes = read_file(TinyModel{}.write(folder / "model"));
  bytes.replace(bytes.find("<0x41>"), 6, "<0x42>");  // llama.cpp asserts that tokens differ
  const std::string path = write_file(folder / "model", bytes);
  EXPECT_TRUE(fails_with([&] { Tokenizer{path}; }, {path, "cannot read its vocabulary"}));
  EXPECT_TRUE(fails_with([&] { lifted(path); }, {path, "cannot read it"}));
}

}  // namespace
}  // namespace einloom::models

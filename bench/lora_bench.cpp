// lora-bench: LoRA on a language model, in the form of peft_bench.py.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>

#include "../examples/llama.h"
#include "base/error.h"
#include "models/drivers.h"
#include "models/finetune/precision.h"
#include "models/finetune/targets.h"
#include "models/finetune/tokenizer.h"
#include "ops/adapters.h"
#include "peak_memory.h"

namespace {

using namespace einloom;

struct Options {
  std::string model, gradients, text;
  std::string device = "cpu";
  std::optional<std::string> precision;
  int threads = 2;
  int steps = 4;
  std::int64_t batch = 1, length = 512, rank = 8;
  bool recompute = false, explain = false, profile = false, by_hand = false;
};

/// Tokens and their successors. Without a text, peft_bench.py computes them the same way.
std::vector<Array> make_batch(const Options& options, std::int64_t vocabulary) {
  models::Tokens text;
  if (!options.text.empty()) {
    const Array file = load_text(options.text);
    text = models::Tokenizer(options.model)
               .encode_start(std::string(reinterpret_cast<const char*>(file.bytes().data()),
                                         file.bytes().size()));
    if (std::ssize(text) <= options.batch * options.length)
      fail("{}: it has only {} tokens", options.text, text.size());
  }
  std::vector<double> tokens, labels;
  const auto token = [&](std::int64_t i) {
    return static_cast<double>(text.empty() ? i * i * 7919 % vocabulary : text[i]);
  };
  for (std::int64_t i = 0; i < options.batch * options.length; ++i) {
    tokens.push_back(token(i));
    labels.push_back(token(i + 1));
  }
  const Shape shape = {options.batch, options.length};
  return {Array::of(DType::i32, shape, tokens), Array::of(DType::i32, shape, labels)};
}

/// Starts from the adapters in `path`, and replaces them there by their gradients. The file holds
/// only their f32 values, in the order of their names.
void write_gradients(Trainer& trainer, Weights& weights, const std::vector<Array>& batch,
                     const std::string& path) {
  trainer.evaluate(batch);  // creates the adapters
  std::vector<std::string> names = weights.names();
  std::erase_if(names, [](const std::string& name) { return !is_adapter_name(name); });
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  for (const std::string& name : names) {
    Array values = weights.get(name);
    if (!file.read(reinterpret_cast<char*>(values.bytes().data()), std::ssize(values.bytes())))
      fail("{}: it has no values for {}", path, name);
    weights.set(name, values);
  }
  // Half of a logical batch takes no step, and leaves half of the gradient.
  trainer.accumulate(2 * batch[0].shape()[0], batch);
  file.seekp(0);
  for (const std::string& name : names) {
    Array gradient = trainer.accumulator(name);
    for (float& element : gradient.data<float>()) element *= 2;
    file.write(reinterpret_cast<char*>(gradient.bytes().data()), std::ssize(gradient.bytes()));
  }
  if (!file.flush()) fail("{}: cannot be written", path);
}

void time_steps(Trainer& trainer, const std::vector<Array>& batch, int steps) {
  std::vector<double> seconds, losses;
  for (int step = 0; step < steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    losses.push_back(trainer.step(batch).loss());
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  const nlohmann::ordered_json line = {
      {"seconds", seconds}, {"loss", losses}, {"peak_rss_mb", bench::peak_memory_mb()}};
  fmt::println("{}", line.dump());
}

/// The hand-written model, in the sizes of a file.
llama_example::Llama sized_like(const models::GgufModel& file, const models::ModelFacts& facts) {
  const Metadata& keys = file.header().metadata;
  const auto key = [&]<class T>(const std::string& name, T usual) {
    const auto found = keys.find("llama." + name);
    return found != keys.end() && std::holds_alternative<T>(found->second)
               ? std::get<T>(found->second)
               : usual;
  };
  const std::int64_t heads = key("attention.head_count", std::int64_t{0});
  if (heads <= 0) fail("{}: --by-hand needs a model of the architecture llama", file.path());
  return {.vocabulary = facts.vocabulary,
          .width = facts.width,
          .layers = facts.layers,
          .hidden = key("feed_forward_length", facts.width),
          .heads = heads,
          .key_heads = key("attention.head_count_kv", heads),
          .head_width = key("attention.key_length", facts.width / heads),
          .epsilon = key("attention.layer_norm_rms_epsilon", 1e-5),
          .rope_base = key("rope.freq_base", 1e4),
          .tied_embeddings = facts.has_tied_embeddings()};
}

void run(const Options& options) {
  const models::GgufModel file(options.model);
  models::LanguageModel model(file);
  model.prepare_for(options.length);
  const models::ModelFacts& facts = model.facts();
  const ComputePrecision precision = models::precisions_by_name.at(
      options.precision.value_or(models::default_precision(options.device, file)));
  Weights weights(
      Device::open(options.device, {.threads = options.threads, .precision = precision}));
  file.load_into(weights);
  const auto loss = [&](Trace& t, Tensor tokens, Tensor labels) {
    if (options.by_hand) return sized_like(file, facts).loss(t, tokens, labels);
    return models::next_token_loss(model.decoder()(t, tokens, {}), labels);
  };
  TrainerOptions settings{
      .lora = LoraOptions{.targets = {}, .rank = options.rank, .alpha = 2.0 * options.rank}};
  models::add_targets(*settings.lora, models::parse_targets({}, facts), facts);
  if (options.recompute) settings.recompute = {models::layer_groups};
  Trainer trainer(loss, weights, AdamW{.rate = 1e-4}, settings);
  const std::vector<Array> batch = make_batch(options, facts.vocabulary);
  if (options.explain) {
    fmt::println("{}{}", trainer.explain(batch), trainer.memory(batch).text());
  } else if (!options.gradients.empty()) {
    write_gradients(trainer, weights, batch, options.gradients);
  } else {
    time_steps(trainer, batch, options.steps);
    if (options.profile) fmt::println("{}", trainer.explain(batch));
  }
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Times AdamW steps on adapters for every matrix of a model's blocks.", "lora-bench");
  app.option_defaults()->always_capture_default();
  app.add_option("model", options.model, "A GGUF file")->required();
  app.add_option("--device", options.device, "One of those that `einloom devices` lists");
  app.add_option("--precision", options.precision, "Of products; by default that of finetune")
      ->check(CLI::IsMember(models::precisions_by_name));
  app.add_option("--threads", options.threads, "With 0, one for each core");
  app.add_option("--steps", options.steps, "The first one includes compiling");
  app.add_option("--batch", options.batch)->check(CLI::Range(1, 1024));
  app.add_option("--length", options.length)->check(CLI::Range(1, 16384));
  app.add_option("--text", options.text,
                 "A file to take the tokens from, in place of made-up ones");
  app.add_option("--rank", options.rank);
  app.add_flag("--recompute", options.recompute, "Compute each block again in the backward pass");
  app.add_flag("--by-hand", options.by_hand, "Train examples/llama.h, not llama.cpp's graph");
  app.add_flag("--explain", options.explain, "Print the step's plan and memory instead");
  app.add_flag("--profile", options.profile, "Print the time of each kernel too");
  app.add_option("--gradients", options.gradients,
                 "A file of adapters, to be replaced by their gradients instead");
  try {
    app.parse(argc, argv);
    models::skip_unused_drivers(options.device);
    run(options);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const Error& error) {
    fmt::println(stderr, "lora-bench: {}", error.what());
    return 2;
  }
}

// lora-bench: LoRA on a language model, in the form of peft_bench.py.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/llama.h"
#include "ops/adapters.h"
#include "peak_memory.h"

namespace {

using namespace einloom;

struct Options {
  std::string model, gradients;
  std::string device = "cpu";
  int threads = 2;
  int steps = 4;
  std::int64_t batch = 1, length = 512, rank = 8;
  bool recompute = false, explain = false;
};

/// Tokens and their successors, which peft_bench.py computes the same way.
std::vector<Array> make_batch(const Options& options, std::int64_t vocabulary) {
  std::vector<double> tokens, labels;
  const auto token = [&](std::int64_t i) { return static_cast<double>(i * i * 7919 % vocabulary); };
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

void run(const Options& options) {
  const models::Architecture model = models::read_architecture(options.model);
  Weights weights(Device::open(options.device, {.threads = options.threads}));
  weights.load(options.model);
  const auto loss = [&](Trace& t, Tensor tokens, Tensor labels) {
    return models::next_token_loss(t, model, tokens, labels);
  };
  TrainerOptions settings{.lora = LoraOptions{{"blk.*"}, options.rank, 2.0 * options.rank}};
  if (options.recompute) settings.recompute = {"blk.*"};
  Trainer trainer(loss, weights, AdamW{.rate = 1e-4}, settings);
  const std::vector<Array> batch = make_batch(options, model.vocabulary);
  if (options.explain) {
    fmt::println("{}{}", trainer.explain(batch), trainer.memory(batch).text());
  } else if (!options.gradients.empty()) {
    write_gradients(trainer, weights, batch, options.gradients);
  } else {
    time_steps(trainer, batch, options.steps);
  }
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Times AdamW steps on adapters for every matrix of a model's blocks.", "lora-bench");
  app.option_defaults()->always_capture_default();
  app.add_option("model", options.model, "A GGUF file")->required();
  app.add_option("--device", options.device, "One of those that `einloom devices` lists");
  app.add_option("--threads", options.threads, "With 0, one for each core");
  app.add_option("--steps", options.steps, "The first one includes compiling");
  app.add_option("--batch", options.batch)->check(CLI::Range(1, 1024));
  app.add_option("--length", options.length)->check(CLI::Range(1, 16384));
  app.add_option("--rank", options.rank);
  app.add_flag("--recompute", options.recompute, "Compute each block again in the backward pass");
  app.add_flag("--explain", options.explain, "Print the step's plan and memory instead");
  app.add_option("--gradients", options.gradients,
                 "A file of adapters, to be replaced by their gradients instead");
  try {
    app.parse(argc, argv);
    run(options);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const Error& error) {
    fmt::println(stderr, "lora-bench: {}", error.what());
    return 2;
  }
}

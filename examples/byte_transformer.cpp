// Trains a small llama-style language model on the bytes of a text, saves it, and lets it write.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <random>

using namespace einloom;

namespace {

constexpr std::int64_t vocabulary = 256;  // one token for each byte
constexpr std::int64_t context = 64;
constexpr std::int64_t layers = 3;
constexpr std::int64_t heads = 4;
constexpr std::int64_t width = 128;
constexpr std::int64_t hidden = 320;
constexpr Init small = init::normal(0.04);

// The model. Axes: b examples, t tokens, c channels, h heads, d a head's channels, f hidden units.
// A weight without a shape takes it from the expression that uses it.

Tensor normalize(Trace& t, Tensor x) {
  return multiply("b t c, c", rms_norm("b t [c]", x), t.weight("norm", init::ones));
}

/// Writes the new tokens' keys or values into a cache that lasts from call to call, and gives all.
Tensor remember(Trace& t, std::string_view name, Tensor fresh, Tensor positions) {
  Tensor cache = t.state(name, {1, context, heads, width / heads});
  Tensor updated = set_at("b [s] h d, t, b t h d", cache, positions, fresh);
  t.update(cache, updated);
  return updated;
}

/// In training the tokens are a whole window. In decoding they continue the cache at `start`.
Tensor attend(Trace& t, Tensor x, Tensor start) {
  const Group group = t.group("attention");
  x = normalize(t, x);
  const auto project = [&](std::string_view name) {
    return dot("b t [c], (h d) [c] -> b t h d", x, t.weight(name, small), axis("h", heads),
               axis("d", width / heads));
  };
  Tensor positions = start.defined() ? start + t.arange(x.size(1)) : t.arange(x.size(1));
  Tensor queries = rope(project("query"), {.positions = positions});
  Tensor keys = rope(project("key"), {.positions = positions});
  Tensor values = project("value");
  if (start.defined()) {
    keys = remember(t, "key_cache", keys, positions);
    values = remember(t, "value_cache", values, positions);
  }
  Tensor mixed = attention(queries, keys, values, {.causal = true, .offset = start});
  return dot("b t [h d], c ([h d]) -> b t c", mixed, t.weight("output", small), axis("c", width));
}

Tensor feed_forward(Trace& t, Tensor x) {
  const Group group = t.group("feed_forward");
  x = normalize(t, x);
  Tensor gate = dot("b t [c], f [c] -> b t f", x, t.weight("gate", small), axis("f", hidden));
  Tensor up = dot("b t [c], f [c] -> b t f", x, t.weight("up", small), axis("f", hidden));
  return dot("b t [f], c [f] -> b t c", silu(gate) * up, t.weight("down", small), axis("c", width));
}

Tensor predict(Trace& t, Tensor tokens, Tensor start = {}) {
  Tensor table = t.weight("embedding", {vocabulary, width}, small);
  Tensor x = get_at("[v] c, b t -> b t c", table, tokens);
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    const Group block = t.group("block", layer);
    x = x + attend(t, x, start);
    x = x + feed_forward(t, x);
  }
  return dot("b t [c], v [c] -> b t v", normalize(t, x), table);
}

Loss next_byte_loss(Trace& t, Tensor tokens, Tensor next) {
  return cross_entropy_loss(predict(t, tokens), next);
}

// Training and decoding.

void train(const Weights& weights, const Dataset& windows, std::int64_t steps) {
  Trainer trainer(
      next_byte_loss, weights,
      AdamW{.rate = cosine_decay(5e-3, {.steps = steps, .warm_up = steps / 10}), .beta2 = 0.99},
      {.clip_norm = 1});
  Results recent;
  const auto report = [&](const StepReport& step) {
    recent += step.results;
    if (step.step > 1 && step.step * 10 % steps >= 10) return;  // the first, then ten times
    fmt::println("step {:>4}   loss {:.3f}   next byte right {:>4.1f}%", step.step, recent.loss(),
                 100 * recent.accuracy());
    recent = {};
  };
  trainer.fit(windows, {.batch = 16, .steps = steps, .on_step = report});
}

/// Continues `text` by `count` bytes.
std::string sample(const Weights& weights, std::string text, std::size_t count) {
  constexpr double temperature = 0.7;
  Program decode(
      [](Trace& t, Tensor tokens, Tensor start) {
        return softmax("[v]", predict(t, tokens, start)[{0, -1}] / temperature);
      },
      weights);
  std::mt19937 generator(1);
  std::size_t first = 0;   // where in the text the cache begins
  std::size_t cached = 0;  // and where it ends
  for (const std::size_t end = text.size() + count; text.size() < end;) {
    if (text.size() - first > context) cached = first = text.size() - context / 2;
    Array tokens(DType::u8, {1, static_cast<std::int64_t>(text.size() - cached)});
    text.copy(reinterpret_cast<char*>(tokens.bytes().data()), tokens.size(), cached);
    const Array start = Array::of(DType::i32, {}, {static_cast<double>(cached - first)});
    std::vector<double> chances = decode(tokens, start)[0].values();
    for (char control = 0; control < ' '; ++control) {
      if (control != '\n') chances[control] = 0;  // they would command the terminal
    }
    cached = text.size();
    text +=
        static_cast<char>(std::discrete_distribution(chances.begin(), chances.end())(generator));
  }
  return text;
}

/// Runs the saved model on ggml, and records every op for `einloom check`.
void record(const std::string& model, const Array& text, const std::string& path) {
  const Device device = Device::open("ggml:CPU");
  Weights weights(device);
  weights.load(model);
  Array tokens(DType::u8, {1, context});
  std::ranges::copy(text.bytes().first(context), tokens.bytes().begin());
  Program forward([](Trace& t, Tensor window) { return predict(t, window); }, weights);
  device.record_next(path);
  forward(tokens);
  fmt::println("Recorded its run on {} in {}", device.name(), path);
}

}  // namespace

int main(int argc, char** argv) {
  std::string path;
  std::string output = "byte-transformer.gguf";
  std::string capture;
  std::string device = "cpu";
  DeviceOptions device_options;
  std::int64_t steps = 800;
  CLI::App app("Trains a language model on the bytes of a text.", "byte-transformer");
  app.option_defaults()->always_capture_default();
  app.add_option("text", path, "A UTF-8 text file")->required();
  app.add_option("-o,--output", output, "The GGUF file to save the weights in");
  app.add_option("--record", capture, "A capture to write, of the trained model on ggml");
  app.add_option("--device", device, "One of those that `einloom devices` lists");
  app.add_flag("--strict", device_options.strict,
               "Refuse what a ggml device would leave to the host");
  app.add_option("--steps", steps)->check(CLI::Range(1, 100'000'000));
  try {
    app.parse(argc, argv);
    const Array text = load_text(path);
    if (text.size() <= context) {
      throw Error(fmt::format("{}: {} bytes are too few; the model needs more than {}", path,
                              text.size(), context));
    }
    const Weights weights(Device::open(device, device_options), {.seed = 1});
    fmt::println("Training on {} bytes of {}, on {}", text.size(), path, device);
    train(weights, Dataset::windows(text, context), steps);
    weights.save(output);
    fmt::println("Saved {}. A sample:\n{}", output, sample(weights, "\n", 400));
    if (!capture.empty()) record(output, text, capture);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const Error& error) {
    fmt::println(stderr, "byte-transformer: {}", error.what());
    return 2;
  }
}

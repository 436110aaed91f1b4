// GPT-2 in notation, run from Hugging Face's own files. docs/comparing.md compares it with PyTorch.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>
#include <numeric>

using namespace einloom;

namespace {

// The model. Axes: b examples, t tokens, c and e channels, h heads, d a head's channels, v the
// vocabulary. Groups and weights have the checkpoint's names, so `init` is never used.

struct Config {
  std::int64_t vocabulary, positions, width, heads, layers;
};

Tensor normalize(Trace& t, std::string_view name, Tensor x) {
  const Group group = t.group(name);
  Tensor scale = t.weight("weight", {x.size(-1)}, init::ones);
  Tensor bias = t.weight("bias", {x.size(-1)}, init::zeros);
  return layer_norm(x, scale, bias, {.epsilon = 1e-5});
}

/// GPT-2 stores a weight as [in out], the transpose of most models'.
Tensor project(Trace& t, std::string_view name, Tensor x, std::int64_t width) {
  const Group group = t.group(name);
  Tensor weight = t.weight("weight", {x.size(-1), width}, init::zeros);
  Tensor bias = t.weight("bias", {width}, init::zeros);
  return dot("b t [c], [c] e -> b t e", x, weight) + bias;
}

Tensor attend(Trace& t, Tensor x, const Config& config) {
  const Group group = t.group("attn");
  Tensor all = project(t, "c_attn", x, 3 * config.width);
  all = id("b t (three h d) -> three b t h d", all, axis("three", 3), axis("h", config.heads));
  Tensor mixed = attention(all[0], all[1], all[2], {.causal = true});
  return project(t, "c_proj", id("b t h d -> b t (h d)", mixed), config.width);
}

Tensor feed_forward(Trace& t, Tensor x, const Config& config) {
  const Group group = t.group("mlp");
  Tensor hidden = gelu_tanh(project(t, "c_fc", x, 4 * config.width));
  return project(t, "c_proj", hidden, config.width);
}

Tensor gpt2(Trace& t, Tensor tokens, const Config& config) {
  Tensor words = t.weight("wte.weight", {config.vocabulary, config.width}, init::zeros);
  Tensor places = t.weight("wpe.weight", {config.positions, config.width}, init::zeros);
  Tensor x = get_at("[v] c, b t -> b t c", words, tokens);
  x = x + get_at("[p] c, t -> t c", places, t.arange(tokens.size(1)));
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    const Group block = t.group("h", layer);
    x = x + attend(t, normalize(t, "ln_1", x), config);
    x = x + feed_forward(t, normalize(t, "ln_2", x), config);
  }
  return dot("b t [c], v [c] -> b t v", normalize(t, "ln_f", x), words);
}

// The program around it.

Config read_config(const std::string& path) {
  const Array text = load_text(path);
  try {
    const auto json = nlohmann::json::parse(text.data<std::uint8_t>());
    return {json.at("vocab_size"), json.at("n_positions"), json.at("n_embd"), json.at("n_head"),
            json.at("n_layer")};
  } catch (const nlohmann::json::exception& error) {
    throw Error(fmt::format("{}: it is no configuration of GPT-2: {}", path, error.what()));
  }
}

Array as_batch(const std::vector<std::int64_t>& tokens, const Config& config) {
  const auto [low, high] = std::ranges::minmax(tokens);
  if (low < 0 || high >= config.vocabulary || std::ssize(tokens) > config.positions) {
    throw Error(fmt::format("the model takes up to {} tokens, each from 0 to {}", config.positions,
                            config.vocabulary - 1));
  }
  return Array::of(DType::i32, {1, std::ssize(tokens)}, {tokens.begin(), tokens.end()});
}

void print_likeliest(std::span<const float> logits) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int token) { return logits[token]; });
  order.resize(std::min<std::size_t>(order.size(), 5));
  fmt::println("next token      logit");
  for (const int token : order) fmt::println("{:>10} {:>10.4f}", token, logits[token]);
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder, capture;
  std::string device_name = "ggml:CPU";
  std::vector<std::int64_t> tokens;
  CLI::App app("Predicts the next token with GPT-2.", "gpt2");
  app.add_option("folder", folder, "Holds config.json and model.safetensors")->required();
  app.add_option("tokens", tokens, "The prompt's token numbers")->required();
  app.add_option("--record", capture, "A capture to write, for `einloom diff`");
  app.add_option("--device", device_name, "One of those that `einloom devices` lists")
      ->capture_default_str();
  try {
    app.parse(argc, argv);
    const Config config = read_config(folder + "/config.json");
    const Device device = Device::open(device_name);
    Weights weights(device);
    weights.load(folder, {.allow_unused = {"h.*.attn.bias"}});  // those are causal masks
    Program model([&](Trace& t, Tensor prompt) { return gpt2(t, prompt, config); }, weights);
    if (!capture.empty()) device.record_next(capture);
    const Array logits = model(as_batch(tokens, config))[0];
    print_likeliest(logits.data<float>().last(config.vocabulary));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const Error& error) {
    fmt::println(stderr, "gpt2: {}", error.what());
    return 2;
  }
}

// layer-bench: LoRA on one layer of a language model, lifted from the ops that llama.cpp builds it
// with. The recurrent layers' weights have the names that transformers gives them.
#include <einloom/einloom.h>
#include <einloom/ggml_model.h>
#include <fmt/format.h>
#include <ggml-cpp.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "peak_memory.h"
#include "step_timing.h"
#include "support/ggml_versions.h"

namespace {

using namespace einloom;
using T = ggml_tensor*;

struct Options {
  std::string layer, gradients;
  std::string device = "cpu";
  int threads = 2, steps = 4;
  std::int64_t length = 2048;
  bool profile = false;
};

/// A layer under construction. Sizes are in ggml's order.
class Layer {
 public:
  Layer(std::int64_t width, std::int64_t tokens)
      : width(width),
        tokens(tokens),
        input(ggml_new_tensor_2d(*this, GGML_TYPE_F32, width, tokens)) {}

  operator ggml_context*() const { return context_.get(); }

  std::vector<float> uniform(std::int64_t count, double low, double high) {
    std::uniform_real_distribution<float> draw(static_cast<float>(low), static_cast<float>(high));
    std::vector<float> values(count);
    for (float& value : values) value = draw(random_);
    return values;
  }

  T zeros(const Shape& ne, ggml_type type = GGML_TYPE_F32) {
    T tensor = ggml_new_tensor(*this, type, static_cast<int>(ne.size()), ne.data());
    tensor->data = memory_.emplace_back(ggml_nbytes(tensor)).data();
    return tensor;
  }

  /// To start quickly, it repeats its rows after an odd number of them.
  T weight(const char* name, const Shape& ne, double low, double high,
           ggml_type type = GGML_TYPE_F32) {
    T tensor = ggml_set_name(zeros(ne, type), name);
    const std::int64_t rows = std::min<std::int64_t>(ggml_nrows(tensor), 509);
    const std::size_t bytes = ggml_quantize_chunk(type, uniform(rows * ne[0], low, high).data(),
                                                  tensor->data, 0, rows, ne[0], nullptr);
    auto* data = static_cast<std::byte*>(tensor->data);
    for (std::size_t at = bytes; at < ggml_nbytes(tensor); at += bytes)
      std::memcpy(data + at, data, std::min(bytes, ggml_nbytes(tensor) - at));
    return parameters.emplace_back(tensor);
  }

  T matrix(const char* name, const Shape& ne, ggml_type type = GGML_TYPE_F32) {
    return weight(name, ne, -std::sqrt(3.0 / ne[0]), std::sqrt(3.0 / ne[0]), type);
  }
  T linear(const char* name, T x, std::int64_t out, ggml_type type = GGML_TYPE_F32) {
    return ggml_mul_mat(*this, matrix(name, {x->ne[0], out}, type), x);
  }

  T columns(T x, std::int64_t first, std::int64_t count) const {
    return ggml_view_2d(*this, x, count, tokens, x->nb[1], first * sizeof(float));
  }
  /// `count` heads of `size` channels of each token, from the channel `first`.
  T heads(T x, std::int64_t first, std::int64_t size, std::int64_t count) const {
    return ggml_view_3d(*this, x, size, count, tokens, size * sizeof(float), x->nb[1],
                        first * sizeof(float));
  }
  /// The same, of a recurrence's outputs.
  T outputs(T packed, std::int64_t size, std::int64_t count) const {
    return ggml_view_3d(*this, packed, size, count, tokens, size * sizeof(float),
                        size * count * sizeof(float), 0);
  }

  T convolved(T x) {
    T lines = ggml_concat(*this, zeros({3, x->ne[0]}), ggml_transpose(*this, x), 0);
    return ggml_ssm_conv(*this, lines, matrix("conv1d.weight", {4, x->ne[0]}));
  }
  T normalized(T x) {
    return ggml_mul(*this, ggml_rms_norm(*this, x, 1e-6F),
                    weight("norm.weight", {x->ne[0]}, 0.5, 1.5));
  }

 private:
  ggml_context_ptr context_{ggml_init({1024 * ggml_tensor_overhead(), nullptr, true})};
  std::vector<std::vector<std::byte>> memory_;
  std::mt19937 random_{1};

 public:
  std::int64_t width, tokens;
  T input;
  std::vector<T> parameters;
};

// Qwen3-30B-A3B's.
constexpr std::int64_t all_experts = 128, used_experts = 8, expert_width = 768;

T dense(Layer& c, T x) {
  const std::int64_t hidden = used_experts * expert_width;
  T gate = c.linear("gate_proj.weight", x, hidden, GGML_TYPE_Q4_K);
  T up = c.linear("up_proj.weight", x, hidden, GGML_TYPE_Q4_K);
  return c.linear("down_proj.weight", ggml_swiglu_split(c, gate, up), c.width, GGML_TYPE_Q4_K);
}

T experts(Layer& c, T x) {
  T odds = ggml_soft_max(c, c.linear("router.weight", x, all_experts));
  T ids = ggml_argsort_top_k(c, odds, used_experts);
  T shares = ggml_get_rows(c, ggml_reshape_3d(c, odds, 1, all_experts, c.tokens), ids);
  shares = ggml_reshape_2d(c, shares, used_experts, c.tokens);
  shares = ggml_div(c, shares, ggml_sum_rows(c, shares));
  const auto routed = [&](const char* name, T rows, std::int64_t out) {
    T matrices = c.matrix(name, {rows->ne[0], out, all_experts}, GGML_TYPE_Q4_K);
    return ggml_mul_mat_id(c, matrices, rows, ids);
  };
  x = ggml_reshape_3d(c, x, c.width, 1, c.tokens);
  T gate = routed("experts.gate_proj.weight", x, expert_width);
  T up = routed("experts.up_proj.weight", x, expert_width);
  T parts = routed("experts.down_proj.weight", ggml_swiglu_split(c, gate, up), c.width);
  parts = ggml_mul(c, parts, ggml_reshape_3d(c, shares, 1, used_experts, c.tokens));
  T total = nullptr;
  for (int i = 0; i < used_experts; ++i) {
    T part = ggml_view_2d(c, parts, c.width, c.tokens, parts->nb[2], i * parts->nb[1]);
    total = i == 0 ? part : ggml_add(c, total, part);
  }
  return total;
}

// Qwen3.5-0.8B's.
T delta(Layer& c, T x) {
  constexpr std::int64_t heads = 16, size = 128, inner = heads * size;
  const auto per_head = [&](T numbers) { return ggml_reshape_3d(c, numbers, 1, heads, c.tokens); };
  T mixed = ggml_silu(c, c.convolved(c.linear("in_proj_qkv.weight", x, 3 * inner)));
  const auto unit = [&](std::int64_t first) {
    return ggml_l2_norm(c, c.heads(mixed, first, size, heads), 1e-6F);
  };
  T beta = ggml_sigmoid(c, c.linear("in_proj_b.weight", x, heads));
  T step = c.linear("in_proj_a.weight", x, heads);
  step = ggml_softplus(c, ggml_add(c, step, c.weight("dt_bias", {heads}, -4, 1)));
  T gate = ggml_neg(c, ggml_mul(c, step, ggml_exp(c, c.weight("A_log", {heads}, -3, 2.5))));
  T y = testing::gated_delta_net(c, unit(0), unit(inner), c.heads(mixed, 2 * inner, size, heads),
                                 per_head(gate), per_head(beta),
                                 c.zeros(testing::delta_net_state(size, heads, 1, 1)), 1);
  T z = ggml_silu(c, c.heads(c.linear("in_proj_z.weight", x, inner), 0, size, heads));
  y = ggml_mul(c, c.normalized(c.outputs(y, size, heads)), z);
  return c.linear("out_proj.weight", ggml_reshape_2d(c, y, inner, c.tokens), c.width);
}

// Mamba2-370m's.
T mamba2(Layer& c, T x) {
  constexpr std::int64_t heads = 32, size = 64, inner = heads * size, state = 128;
  constexpr std::int64_t convolved = inner + 2 * state;
  T all = c.linear("in_proj.weight", x, inner + convolved + heads);
  T mixed = c.convolved(c.columns(all, inner, convolved));
  mixed = ggml_silu(c, ggml_add(c, mixed, c.weight("conv1d.bias", {convolved}, -0.5, 0.5)));
  T step = ggml_cont(c, c.columns(all, inner + convolved, heads));
  step = ggml_add(c, step, c.weight("dt_bias", {heads}, -4, 1));
  T rates = ggml_neg(c, ggml_exp(c, c.weight("A_log", {1, heads}, -3, 2.5)));
  T values = c.heads(mixed, 0, size, heads);
  T y = testing::ssm_scan(c, c.zeros({state, size, heads}), values, step, rates,
                          c.heads(mixed, inner, state, 1), c.heads(mixed, inner + state, state, 1),
                          c.zeros({1}, GGML_TYPE_I32));
  y = ggml_add(c, c.outputs(y, size, heads), ggml_mul(c, values, c.weight("D", {1, heads}, 0, 1)));
  y = ggml_swiglu_split(c, ggml_cont(c, c.heads(all, 0, size, heads)), y);
  return c.linear("out_proj.weight", c.normalized(ggml_reshape_2d(c, y, inner, c.tokens)), c.width);
}

// Mamba-370m's.
T mamba(Layer& c, T x) {
  constexpr std::int64_t inner = 2048, state = 16, step_rank = 64;
  T both = c.linear("in_proj.weight", x, 2 * inner);
  T mixed = c.convolved(c.columns(both, 0, inner));
  mixed = ggml_silu(c, ggml_add(c, mixed, c.weight("conv1d.bias", {inner}, -0.5, 0.5)));
  T chosen = c.linear("x_proj.weight", mixed, step_rank + 2 * state);
  T step = c.linear("dt_proj.weight", c.columns(chosen, 0, step_rank), inner);
  step = ggml_add(c, step, c.weight("dt_proj.bias", {inner}, -4, 1));
  T rates = ggml_neg(c, ggml_exp(c, c.weight("A_log", {state, inner}, -3, 2.5)));
  T y =
      testing::ssm_scan(c, c.zeros({state, 1, inner}), c.heads(mixed, 0, 1, inner), step, rates,
                        c.heads(chosen, step_rank, state, 1),
                        c.heads(chosen, step_rank + state, state, 1), c.zeros({1}, GGML_TYPE_I32));
  y = ggml_view_2d(c, y, inner, c.tokens, inner * sizeof(float), 0);
  y = ggml_add(c, y, ggml_mul(c, mixed, c.weight("D", {inner}, 0, 1)));
  y = ggml_swiglu_split(c, ggml_cont(c, c.columns(both, inner, inner)), y);
  return c.linear("out_proj.weight", y, c.width);
}

struct Workload {
  std::int64_t width;
  T (*build)(Layer& layer, T x);
};

const std::map<std::string, Workload> workloads = {{"dense", {2048, dense}},
                                                   {"experts", {2048, experts}},
                                                   {"delta", {1024, delta}},
                                                   {"mamba", {1024, mamba}},
                                                   {"mamba2", {1024, mamba2}}};

/// Saves the input, and each weight with its gradient.
void save_gradients(const Traced<Loss>& loss, const Layer& layer, Weights weights, const Array& x,
                    const std::string& path) {
  Trainer trainer(loss, weights, SGD{});
  trainer.accumulate(2, x);  // half of a logical batch takes no step, and leaves half the gradient
  for (const ggml_tensor* parameter : layer.parameters) {
    Array gradient = trainer.accumulator(parameter->name);
    for (float& element : gradient.data<float>()) element *= 2;
    weights.set(fmt::format("{}.gradient", ggml_get_name(parameter)), gradient);
  }
  weights.set("input", x);
  weights.save(path);
}

void run(const Options& options) {
  const Workload& workload = workloads.at(options.layer);
  Layer layer(workload.width, options.length);
  // Training a gain takes the gradient back to the input, as the layers before would.
  T x = ggml_mul(layer, layer.input, layer.weight("gain", {layer.width}, 0.5, 1.5));
  T y = workload.build(layer, x);
  const ggml::Model model(y, Device::open(options.device, {.threads = options.threads}),
                          {.inputs = {layer.input}, .parameters = layer.parameters});
  const auto loss = [&](Trace& t, Tensor input) { return mean_loss(pow(model(t, {input}), 2)); };
  Array input(DType::f32, {1, options.length, layer.width});
  std::ranges::copy(layer.uniform(input.size(), -1.7, 1.7), input.data<float>().begin());
  if (!options.gradients.empty())
    return save_gradients(loss, layer, model.weights(), input, options.gradients);

  Trainer trainer(loss, model.weights(), AdamW{.rate = 1e-4},
                  {.groups = {{.names = "gain", .frozen = false}},
                   .lora = LoraOptions{.targets = {"*_proj*"}, .experts = {"experts.*"}}});
  std::vector<double> times;
  for (int step = 0; step < options.steps; ++step) {
    const auto start = bench::Clock::now();
    trainer.step(input);
    times.push_back(bench::rounded(bench::milliseconds_since(start), 0.1));
  }
  if (options.profile) fmt::println("{}", trainer.explain({input}));
  const nlohmann::ordered_json line = {{"ms", times},
                                       {"working_mb", trainer.memory({input}).working >> 20},
                                       {"peak_rss_mb", bench::peak_memory_mb()}};
  fmt::println("{}", line.dump());
}

}  // namespace

int main(int count, char** words) try {
  Options options;
  CLI::App app("Times AdamW steps on the adapters of one layer.", "layer-bench");
  app.option_defaults()->always_capture_default();
  app.add_option("layer", options.layer)->required()->check(CLI::IsMember(workloads));
  app.add_option("--device", options.device, "One of those that `einloom devices` lists");
  app.add_option("--threads", options.threads, "With 0, one for each core");
  app.add_option("--steps", options.steps, "The first one includes compiling");
  app.add_option("--length", options.length)->check(CLI::Range(1, 1 << 20));
  app.add_flag("--profile", options.profile, "Print the time of each kernel too");
  app.add_option("--gradients", options.gradients,
                 "Write the input, the weights and their gradients to this GGUF file instead");
  CLI11_PARSE(app, count, words);
  run(options);
  return 0;
} catch (const std::exception& error) {
  fmt::println(stderr, "layer-bench: {}", error.what());
  return 2;
}

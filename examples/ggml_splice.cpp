// Three pieces of ggml code, each written by hand and in einx notation. The program checks that
// both give the same values with no more copies, and with --time compares their speed.
#include <einloom/ggml.h>
#include <fmt/format.h>
#include <ggml-cpp.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>

namespace {

using einloom::axis;
namespace ein = einloom::ggml;

// A llama block with grouped queries.

constexpr int tokens = 64;
constexpr int width = 256;
constexpr int heads = 8;
constexpr int key_heads = 2;
constexpr int head = width / heads;
constexpr int hidden = 704;
const float score_scale = 1 / std::sqrt(static_cast<float>(head));

struct Block {
  ggml_tensor *x, *positions, *mask;
  ggml_tensor *attention_norm, *query, *key, *value, *output;
  ggml_tensor *mlp_norm, *gate, *up, *down;
};

ggml_tensor* block_by_hand(ggml_context* ctx, const Block& b) {
  ggml_tensor* x = ggml_mul(ctx, ggml_rms_norm(ctx, b.x, 1e-5F), b.attention_norm);
  ggml_tensor* q = ggml_reshape_3d(ctx, ggml_mul_mat(ctx, b.query, x), head, heads, tokens);
  ggml_tensor* k = ggml_reshape_3d(ctx, ggml_mul_mat(ctx, b.key, x), head, key_heads, tokens);
  ggml_tensor* v = ggml_reshape_3d(ctx, ggml_mul_mat(ctx, b.value, x), head, key_heads, tokens);
  q = ggml_permute(ctx, ggml_rope(ctx, q, b.positions, head, 0), 0, 2, 1, 3);
  k = ggml_permute(ctx, ggml_rope(ctx, k, b.positions, head, 0), 0, 2, 1, 3);
  v = ggml_cont(ctx, ggml_permute(ctx, v, 1, 2, 0, 3));
  ggml_tensor* p = ggml_soft_max_ext(ctx, ggml_mul_mat(ctx, k, q), b.mask, score_scale, 0);
  x = ggml_cont_2d(ctx, ggml_permute(ctx, ggml_mul_mat(ctx, v, p), 0, 2, 1, 3), width, tokens);
  ggml_tensor* middle = ggml_add(ctx, b.x, ggml_mul_mat(ctx, b.output, x));

  x = ggml_mul(ctx, ggml_rms_norm(ctx, middle, 1e-5F), b.mlp_norm);
  x = ggml_swiglu_split(ctx, ggml_mul_mat(ctx, b.gate, x), ggml_mul_mat(ctx, b.up, x));
  return ggml_add(ctx, middle, ggml_mul_mat(ctx, b.down, x));
}

// Expressions and ggml's own calls mix freely, since both take and give a ggml_tensor*.
ggml_tensor* block_in_notation(ggml_context* ctx, const Block& b) {
  const auto norm = [&](ggml_tensor* x, ggml_tensor* scale) {
    return ein::multiply(ctx, "t c, c", ein::rms_norm(ctx, "t [c]", x), scale);
  };
  const auto linear = [&](ggml_tensor* x, ggml_tensor* weight) {
    return ein::dot(ctx, "t [c], d [c] -> t d", x, weight);
  };
  const auto to_heads = [&](ggml_tensor* x, ggml_tensor* weight) {
    return ein::dot(ctx, "t [c], (h d) [c] -> t h d", x, weight, axis("d", head));
  };
  ggml_tensor* x = norm(b.x, b.attention_norm);
  ggml_tensor* q = ggml_rope(ctx, to_heads(x, b.query), b.positions, head, 0);
  ggml_tensor* k = ggml_rope(ctx, to_heads(x, b.key), b.positions, head, 0);
  ggml_tensor* p = ein::dot(ctx, "t (g r) [d], s g [d] -> (g r) t s", q, k);
  p = ein::add(ctx, "h t s, t s", ein::multiply(ctx, "h t s,", p, score_scale), b.mask);
  p = ein::softmax(ctx, "h t [s]", p);
  x = ein::dot(ctx, "(g r) t [s], [s] g d -> t (g r d)", p, to_heads(x, b.value));
  ggml_tensor* middle = ein::add(ctx, "t c, t c", b.x, linear(x, b.output));

  x = norm(middle, b.mlp_norm);
  x = ggml_swiglu_split(ctx, linear(x, b.gate), linear(x, b.up));
  return ein::add(ctx, "t c, t c", middle, linear(x, b.down));
}

// Pixel unshuffle moves each patch of an image into its channels. That takes six axes.

constexpr int patch = 4;

ggml_tensor* unshuffle_by_hand(ggml_context* ctx, ggml_tensor* x) {
  const std::int64_t w = x->ne[0] / patch;
  const std::int64_t h = x->ne[1] / patch;
  const std::int64_t planes = x->ne[2] * x->ne[3];
  ggml_tensor* y = ggml_reshape_4d(ctx, x, patch * w, patch, h, planes);
  y = ggml_cont(ctx, ggml_permute(ctx, y, 0, 2, 1, 3));
  y = ggml_reshape_4d(ctx, y, patch, w * h, patch * planes, 1);
  y = ggml_cont(ctx, ggml_permute(ctx, y, 1, 0, 2, 3));
  return ggml_reshape_4d(ctx, y, w, h, x->ne[2] * patch * patch, x->ne[3]);
}

ggml_tensor* unshuffle_in_notation(ggml_context* ctx, ggml_tensor* x) {
  return ein::id(ctx, "b c (h p) (w q) -> b (c p q) h w", x, axis("p", patch), axis("q", patch));
}

// The window partition of Swin and SAM.

constexpr int window = 8;

ggml_tensor* windows_by_hand(ggml_context* ctx, ggml_tensor* x) {
  const std::int64_t across = x->ne[1] / window;
  const std::int64_t down = x->ne[2] / window * x->ne[3];
  ggml_tensor* y = ggml_reshape_4d(ctx, x, x->ne[0] * window, across, window, down);
  y = ggml_cont(ctx, ggml_permute(ctx, y, 0, 2, 1, 3));
  return ggml_reshape_4d(ctx, y, x->ne[0], window, window, across * down);
}

ggml_tensor* windows_in_notation(ggml_context* ctx, ggml_tensor* x) {
  return ein::id(ctx, "b (h p) (w q) c -> (b h w) p q c", x, axis("p", window), axis("q", window));
}

// The rest runs and compares them.

/// The graph of one result, on the CPU.
class Graph {
 public:
  Graph(ggml_context* ctx, ggml_backend_t backend, ggml_tensor* result)
      : backend_(backend), result_(result), graph_(ggml_new_graph(ctx)) {
    ggml_build_forward_expand(graph_, result);
  }

  /// In milliseconds.
  double run() const {
    const auto start = std::chrono::steady_clock::now();
    ggml_backend_graph_compute(backend_, graph_);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
        .count();
  }

  std::vector<float> values() const {
    run();
    const auto* first = static_cast<const float*>(result_->data);
    return {first, first + ggml_nelements(result_)};
  }

  std::ptrdiff_t copies() const {
    const std::span nodes(ggml_graph_nodes(graph_), ggml_graph_n_nodes(graph_));
    return std::ranges::count_if(nodes, [](const ggml_tensor* node) {
      return node->op == GGML_OP_CONT || node->op == GGML_OP_CPY || node->op == GGML_OP_DUP ||
             node->op == GGML_OP_REPEAT || node->op == GGML_OP_CONCAT ||
             node->op == GGML_OP_GET_ROWS;
    });
  }

 private:
  ggml_backend_t backend_;
  ggml_tensor* result_;
  ggml_cgraph* graph_;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void print_times(const Graph& by_hand, const Graph& in_notation) {
  constexpr int pairs = 30;
  std::vector<double> times, ratios;
  for (int i = 0; i < pairs; ++i) {
    // In the order a b b a, so that neither always finds the inputs in the cache.
    double hand = by_hand.run();
    const double notation = in_notation.run() + in_notation.run();
    hand += by_hand.run();
    times.push_back(hand / 2);
    ratios.push_back(notation / hand);
  }
  fmt::println("  {:.3f} ms by hand, and {:.3f} times that in notation", median(times),
               median(ratios));
}

/// Whether the notation gives the same values with no more copies.
bool compare(std::string_view name, const Graph& by_hand, const Graph& in_notation, bool timed) {
  const std::vector<float> expected = by_hand.values();
  const bool agree = std::ranges::equal(in_notation.values(), expected,
                                        [](float a, float b) { return std::abs(a - b) <= 1e-5; });
  fmt::println("{}: the results {}; copies: {} by hand, {} in notation", name,
               agree ? "agree" : "differ", by_hand.copies(), in_notation.copies());
  if (timed) print_times(by_hand, in_notation);
  return agree && in_notation.copies() <= by_hand.copies();
}

/// Values that differ from tensor to tensor, with a root mean square of about `scale`.
ggml_tensor* filled(ggml_context* ctx, std::vector<std::int64_t> ne, float scale = 1) {
  static double phase = 0;
  ggml_tensor* tensor = ggml_new_tensor(ctx, GGML_TYPE_F32, static_cast<int>(ne.size()), ne.data());
  for (float& value : std::span(static_cast<float*>(tensor->data), ggml_nelements(tensor))) {
    phase += 1;
    value = scale * static_cast<float>(std::sin(phase * phase));
  }
  return tensor;
}

Block make_block(ggml_context* ctx) {
  const auto matrix = [&](int in, int out) {
    return filled(ctx, {in, out}, 1 / std::sqrt(static_cast<float>(in)));
  };
  const Block block = {.x = filled(ctx, {width, tokens}),
                       .positions = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, tokens),
                       .mask = filled(ctx, {tokens, tokens}),
                       .attention_norm = filled(ctx, {width}),
                       .query = matrix(width, width),
                       .key = matrix(width, key_heads * head),
                       .value = matrix(width, key_heads * head),
                       .output = matrix(width, width),
                       .mlp_norm = filled(ctx, {width}),
                       .gate = matrix(width, hidden),
                       .up = matrix(width, hidden),
                       .down = matrix(hidden, width)};
  for (int t = 0; t < tokens; ++t) {
    static_cast<std::int32_t*>(block.positions->data)[t] = t;
    for (int s = 0; s < tokens; ++s) {
      static_cast<float*>(block.mask->data)[t * tokens + s] = s <= t ? 0 : -INFINITY;
    }
  }
  return block;
}

}  // namespace

int main(int argc, char** argv) {
  bool timed = false;
  CLI::App app("Compares hand-written ggml with the same in einx notation.", "ggml-splice");
  app.add_flag("--time", timed, "Also time 30 interleaved pairs of runs");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  ggml_backend_load_all();
  const ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  const ggml_context_ptr context(ggml_init({.mem_size = std::size_t{128} << 20}));
  ggml_context* ctx = context.get();
  const auto graph = [&](ggml_tensor* result) { return Graph(ctx, cpu.get(), result); };

  const Block block = make_block(ctx);
  ggml_tensor* image = filled(ctx, {256, 256, 8, 2});
  ggml_tensor* features = filled(ctx, {96, 64, 64, 4});
  const std::array good = {compare("llama block", graph(block_by_hand(ctx, block)),
                                   graph(block_in_notation(ctx, block)), timed),
                           compare("pixel unshuffle", graph(unshuffle_by_hand(ctx, image)),
                                   graph(unshuffle_in_notation(ctx, image)), timed),
                           compare("window partition", graph(windows_by_hand(ctx, features)),
                                   graph(windows_in_notation(ctx, features)), timed)};
  return std::ranges::count(good, false) == 0 ? 0 : 1;
}

// How long it takes to add an expression to a ggml context, the first time and after that.
#include <einloom/ggml.h>
#include <fmt/format.h>
#include <ggml-cpp.h>

#include <algorithm>
#include <chrono>

namespace {

using namespace einloom;

using Splice = void (*)(ggml_context*, ggml_tensor* x, ggml_tensor* other);

struct Expression {
  const char* name;
  std::array<std::int64_t, 3> x, other;  // `ne`, but for the outermost of `x`
  Splice splice;
};

const Expression expressions[] = {
    {"linear",
     {768, 1, 1},
     {768, 3072, 1},
     [](ggml_context* ctx, ggml_tensor* x, ggml_tensor* weight) {
       ggml::dot(ctx, "b 1 1 [c], d [c] -> b d", x, weight);
     }},
    {"grouped attention scores",
     {64, 8, 16},
     {64, 2, 128},
     [](ggml_context* ctx, ggml_tensor* q, ggml_tensor* k) {
       ggml::dot(ctx, "b t (g r) [d], s g [d] -> b (g r) t s", q, k);
     }},
    {"pixel unshuffle",
     {64, 64, 3},
     {1, 1, 1},
     [](ggml_context* ctx, ggml_tensor* x, ggml_tensor* /*unused*/) {
       ggml::id(ctx, "b c (h p) (w q) -> b (c p q) h w", x, axis("p", 2), axis("q", 2));
     }},
};

/// The median over rounds, in microseconds a call. A call is new if its batch size is.
double time_calls(const Expression& expression, bool new_shapes) {
  constexpr int rounds = 21;
  constexpr int calls = 200;
  const ggml_context_ptr context(ggml_init({.mem_size = std::size_t{4} << 20, .no_alloc = true}));
  ggml_context* ctx = context.get();
  std::vector<double> times;
  for (int round = 0; round < rounds; ++round) {
    ggml_reset(ctx);
    const auto& [a, b, c] = expression.x;
    std::vector<ggml_tensor*> inputs(calls);
    for (int i = 0; i < calls; ++i) {
      const int batch = new_shapes ? 3 + round * calls + i : 2;
      inputs[i] = ggml_new_tensor_4d(ctx, GGML_TYPE_F32, a, b, c, batch);
    }
    ggml_tensor* other = ggml_new_tensor(ctx, GGML_TYPE_F32, 3, expression.other.data());
    const auto start = std::chrono::steady_clock::now();
    for (ggml_tensor* x : inputs) expression.splice(ctx, x, other);
    const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    times.push_back(took.count() / calls);
  }
  std::ranges::sort(times);
  return times[rounds / 2];
}

}  // namespace

int main() {
  fmt::println("{:<26} {:>8} {:>12}", "expression", "new, µs", "repeated, µs");
  for (const Expression& expression : expressions) {
    fmt::println("{:<26} {:>8.1f} {:>12.2f}", expression.name, time_calls(expression, true),
                 time_calls(expression, false));
  }
}

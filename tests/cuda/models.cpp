#include "cuda/models.h"

#include "support/samples.h"

namespace einloom::testing {
namespace {

Tensor dense(Trace& t, const std::string& name, Tensor x, std::int64_t outputs) {
  return dot("b [c...], d [c...] -> b d", x, t.weight(name, init::glorot), axis("d", outputs)) +
         t.weight(name + ".bias", {outputs}, init::zeros);
}

Tensor block(Trace& t, Tensor x) {
  const auto project = [&](std::string_view name, Tensor y, std::int64_t outputs) {
    return dot("b t [c], d [c] -> b t d", y, t.weight(name, init::glorot), axis("d", outputs));
  };
  Tensor y = rms_norm(x, t.weight("norm1", {32}, init::ones));
  const auto heads = [&](std::string_view name) {
    return id("b t (h d) -> b t h d", project(name, y, 32), axis("h", 2));
  };
  Tensor q = rope(heads("q"));
  Tensor k = rope(heads("k"));
  y = id("b t h d -> b t (h d)", attention(q, k, heads("v"), {.causal = true}));
  x = x + project("o", y, 32);
  y = rms_norm(x, t.weight("norm2", {32}, init::ones));
  Tensor gate = silu(project("gate", y, 64));
  return x + project("down", gate * project("up", y, 64), 32);
}

}  // namespace

SmallModel small_perceptron() {
  return {"perceptron",
          [](Trace& t, Tensor x, Tensor labels) {
            Tensor hidden = dropout(gelu(dense(t, "hidden", x, 24)), 0.1);
            return mean(cross_entropy(dense(t, "output", hidden, 10), labels));
          },
          {reals({40, 16}).draw(1), integers({40}, 0, 9).draw(2)}};
}

SmallModel small_convolutional() {
  return {"convolutional",
          [](Trace& t, Tensor x, Tensor labels) {
            for (const std::int64_t stage : {1, 2}) {
              const Group group = t.group("stage", stage);
              x = convolution(x, t.weight("kernel", {4 * stage, x.size(1), 3, 3}, init::he),
                              t.weight("bias", {4 * stage}, init::zeros), {.padding = 1});
              x = max_pool(relu(x), 2);
            }
            return mean(cross_entropy(dense(t, "output", x, 10), labels));
          },
          {reals({8, 1, 12, 12}).draw(3), integers({8}, 0, 9).draw(4)}};
}

SmallModel small_transformer(int layers) {
  return {"transformer",
          [layers](Trace& t, Tensor tokens, Tensor labels) {
            Tensor table = t.weight("embedding", {20, 32}, init::normal(0.3));
            Tensor x = embedding(tokens, table);
            for (int layer = 0; layer < layers; ++layer) {
              const Group group = t.group("block", layer);
              x = block(t, x);
            }
            return mean(cross_entropy(dot("b t [c], k [c] -> b t k", rms_norm(x), table), labels));
          },
          {integers({2, 20}, 0, 19).draw(5), integers({2, 20}, 0, 19).draw(6)}};
}

}  // namespace einloom::testing

// Axes: b rows, t and s tokens, c channels, h heads, d a head's channels, f features, v vocabulary.
#include "models/llama.h"

#include <einloom/layers.h>
#include <einloom/notation.h>

namespace einloom::models {
namespace {

/// For a model that starts from nothing. Weights that were loaded stay as they are.
constexpr Init small = init::normal(0.02);

Tensor normalize(Trace& t, const Architecture& model, const std::string& name, Tensor x) {
  Tensor scale = t.weight(name + ".weight", {x.size(-1)}, init::ones);
  return rms_norm(x, scale, {.epsilon = model.epsilon});
}

Tensor project(Trace& t, const Architecture& model, const std::string& name, Tensor x,
               std::int64_t features) {
  x = dot("b t [c], f [c] -> b t f", x, t.weight(name + ".weight", small), axis("f", features));
  return model.biased.contains(name) ? add("b t f, f", x, t.weight(name + ".bias", init::zeros))
                                     : x;
}

Tensor attend(Trace& t, const Architecture& model, Tensor x, Tensor visible) {
  x = normalize(t, model, "attn_norm", x);
  const auto heads = [&](const std::string& name, std::int64_t count) {
    Tensor all = project(t, model, name, x, count * model.head_width);
    return id("b t (h d) -> b t h d", all, axis("h", count));
  };
  const auto rotated = [&](const std::string& name, std::int64_t count) {
    Tensor y = heads(name, count);
    if (model.head_norms) y = normalize(t, model, name + "_norm", y);
    return rope(y, {.base = model.rope_base,
                    .interleaved = model.rope_interleaved,
                    .divisors = model.rope_divisors});
  };
  Tensor queries = rotated("attn_q", model.heads);
  Tensor keys = rotated("attn_k", model.key_heads);
  Tensor values = heads("attn_v", model.key_heads);
  Tensor mixed = attention(queries, keys, values, {.causal = true, .mask = visible});
  return project(t, model, "attn_output", id("b t h d -> b t (h d)", mixed), model.width);
}

Tensor feed_forward(Trace& t, const Architecture& model, Tensor x) {
  x = normalize(t, model, "ffn_norm", x);
  Tensor gate = project(t, model, "ffn_gate", x, model.hidden);
  Tensor up = project(t, model, "ffn_up", x, model.hidden);
  return project(t, model, "ffn_down", silu(gate) * up, model.width);
}

Tensor input_table(Trace& t, const Architecture& model) {
  return t.weight("token_embd.weight", {model.vocabulary, model.width}, small);
}

}  // namespace

Tensor output_table(Trace& t, const Architecture& model) {
  if (model.tied_embeddings) return input_table(t, model);
  return t.weight("output.weight", {model.vocabulary, model.width}, small);
}

Tensor decode(Trace& t, const Architecture& model, Tensor tokens, Tensor documents) {
  // Rope sees only distances, so a document's positions need not start at 0.
  Tensor visible;
  if (documents.defined()) visible = equal("b t, b s -> b 1 t s", documents, documents);

  Tensor x = get_at("[v] c, b t -> b t c", input_table(t, model), tokens).as(DType::f32);
  for (std::int64_t layer = 0; layer < model.layers; ++layer) {
    const Group block = t.group("blk", layer);
    x += attend(t, model, x, visible);
    x += feed_forward(t, model, x);
  }
  return normalize(t, model, "output_norm", x);
}

Tensor logits(Trace& t, const Architecture& model, Tensor tokens, Tensor documents) {
  Tensor x = decode(t, model, tokens, documents);
  return dot("b t [c], v [c] -> b t v", x, output_table(t, model));
}

Loss next_token_loss(Trace& t, const Architecture& model, Tensor tokens, Tensor labels,
                     Tensor documents, Tensor positions) {
  Tensor x = decode(t, model, tokens, documents);
  if (positions.defined()) x = get_at("b [t] c, b k -> b k c", x, positions);
  return linear_cross_entropy_loss(x, output_table(t, model), labels, labels != no_label);
}

}  // namespace einloom::models

// A language model of the llama family, written by hand. Weights have the names that GGUF gives
// them, so `Weights::load` reads a model such as SmolLM2, quantized or not.
//
// Axes: b rows, t and s tokens, c channels, h heads, d a head's channels, f features, v vocabulary.
#pragma once

#include <einloom/einloom.h>

namespace llama_example {

using namespace einloom;

struct Llama {
  std::int64_t vocabulary = 0, width = 0, layers = 0;
  std::int64_t hidden = 0;  // units of a feed-forward layer
  std::int64_t heads = 0, key_heads = 0, head_width = 0;
  double epsilon = 1e-5, rope_base = 10000;
  bool rope_interleaved = true, tied_embeddings = false;

  /// What the last layer makes of `tokens[b t]`, as `[b t c]`. With `documents[b t]`, a token sees
  /// only those that have its number.
  Tensor decode(Trace& t, Tensor tokens, Tensor documents = {}) const {
    // Rope sees only distances, so a document's positions need not start at 0.
    Tensor visible;
    if (documents.defined()) visible = equal("b t, b s -> b 1 t s", documents, documents);

    Tensor x = get_at("[v] c, b t -> b t c", input_table(t), tokens).as(DType::f32);
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      const Group block = t.group("blk", layer);
      x += attend(t, x, visible);
      x += feed_forward(t, x);
    }
    return normalize(t, "output_norm", x);
  }

  /// The matrix `[v c]` that turns those into the scores of the next token.
  Tensor output_table(Trace& t) const {
    return tied_embeddings ? input_table(t) : t.weight("output.weight", {vocabulary, width}, small);
  }

  Loss loss(Trace& t, Tensor tokens, Tensor next_tokens) const {
    Tensor x = decode(t, tokens);
    return linear_cross_entropy_loss(x, output_table(t), next_tokens);
  }

 private:
  /// For a model that starts from nothing. Weights that were loaded stay as they are.
  static constexpr Init small = init::normal(0.02);

  Tensor input_table(Trace& t) const {
    return t.weight("token_embd.weight", {vocabulary, width}, small);
  }

  Tensor normalize(Trace& t, const std::string& name, Tensor x) const {
    return rms_norm(x, t.weight(name + ".weight", {width}, init::ones), {.epsilon = epsilon});
  }

  static Tensor project(Trace& t, const std::string& name, Tensor x, std::int64_t features) {
    return dot("b t [c], f [c] -> b t f", x, t.weight(name + ".weight", small),
               axis("f", features));
  }

  Tensor attend(Trace& t, Tensor x, Tensor visible) const {
    x = normalize(t, "attn_norm", x);
    const auto in_heads = [&](const std::string& name, std::int64_t count) {
      return id("b t (h d) -> b t h d", project(t, name, x, count * head_width), axis("h", count));
    };
    const RopeOptions rotation{.base = rope_base, .interleaved = rope_interleaved};
    Tensor queries = rope(in_heads("attn_q", heads), rotation);
    Tensor keys = rope(in_heads("attn_k", key_heads), rotation);
    Tensor values = in_heads("attn_v", key_heads);
    Tensor mixed = attention(queries, keys, values, {.causal = true, .mask = visible});
    return project(t, "attn_output", id("b t h d -> b t (h d)", mixed), width);
  }

  Tensor feed_forward(Trace& t, Tensor x) const {
    x = normalize(t, "ffn_norm", x);
    Tensor gate = project(t, "ffn_gate", x, hidden);
    Tensor up = project(t, "ffn_up", x, hidden);
    return project(t, "ffn_down", silu(gate) * up, width);
  }
};

}  // namespace llama_example

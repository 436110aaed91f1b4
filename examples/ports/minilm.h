// The sentence embeddings of all-MiniLM-L6-v2: a BERT encoder, with the names of Hugging Face's
// weights, and then the pooling of sentence-transformers.
//
// Axes: b and a sentences, t tokens, c and e channels, h heads, d a head's channels.
#pragma once

#include <einloom/einloom.h>

namespace ports {

using namespace einloom;

struct MiniLm {
  std::int64_t vocabulary = 30522, positions = 512;
  std::int64_t width = 384, heads = 12, hidden = 1536, layers = 6;
  double hidden_dropout = 0.1, attention_dropout = 0.1;

  /// The unit vectors `[b c]` of `tokens[b t]`. Shorter sentences are padded with token 0.
  Tensor embed(Trace& t, Tensor tokens) const {
    Tensor is_word = tokens != 0;
    Tensor x = look_up(t, tokens);
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      const Group block = t.group("encoder.layer", layer);
      x = finish(t, "attention.output", x, attend(t, x, is_word));
      x = finish(t, "output", x, gelu(project(t, "intermediate.dense", x, hidden)));
    }
    // The sum has the direction of the mean, and only the direction is kept.
    Tensor total = sum("b [t] c", multiply("b t c, b t", x, is_word.as(DType::f32)));
    return total * rsqrt(sum("b [c] -> b 1", total * total));
  }

  /// sentence-transformers' MultipleNegativesRankingLoss: each anchor has to pick its own positive
  /// from those of the batch.
  Loss loss(Trace& t, Tensor anchors, Tensor positives) const {
    Tensor queries = embed(t, anchors);
    Tensor cosines = dot("b [c], a [c] -> b a", queries, embed(t, positives));
    return cross_entropy_loss(20 * cosines, t.arange(anchors.size(0)));
  }

 private:
  static constexpr Init small = init::normal(0.02);

  static Tensor project(Trace& t, std::string_view name, Tensor x, std::int64_t outputs) {
    const Group group = t.group(name);
    Tensor y = dot("b t [c], e [c] -> b t e", x, t.weight("weight", small), axis("e", outputs));
    return add("b t e, e", y, t.weight("bias", init::zeros));
  }

  Tensor normalize(Trace& t, Tensor x) const {
    const Group group = t.group("LayerNorm");
    Tensor scale = t.weight("weight", {width}, init::ones);
    return layer_norm(x, scale, t.weight("bias", {width}, init::zeros), {.epsilon = 1e-12});
  }

  Tensor look_up(Trace& t, Tensor tokens) const {
    const Group group = t.group("embeddings");
    Tensor words = t.weight("word_embeddings.weight", {vocabulary, width}, small);
    Tensor places = t.weight("position_embeddings.weight", {positions, width}, small);
    Tensor segments = t.weight("token_type_embeddings.weight", {2, width}, small);
    Tensor x = embedding(tokens, words) + segments[0];
    x += embedding(t.arange(tokens.size(1)), places);
    return dropout(normalize(t, x), hidden_dropout);
  }

  Tensor attend(Trace& t, Tensor x, Tensor is_word) const {
    const Group group = t.group("attention.self");
    const auto in_heads = [&](std::string_view name) {
      return id("b t (h d) -> b t h d", project(t, name, x, width), axis("h", heads));
    };
    Tensor queries = in_heads("query");
    Tensor keys = in_heads("key");
    Tensor mixed = attention(queries, keys, in_heads("value"),
                             {.mask = id("b t -> b 1 1 t", is_word), .dropout = attention_dropout});
    return id("b t h d -> b t (h d)", mixed);
  }

  /// The end of each half of a layer. BERT normalizes after the residual sum.
  Tensor finish(Trace& t, std::string_view name, Tensor residual, Tensor x) const {
    const Group group = t.group(name);
    return normalize(t, residual + dropout(project(t, "dense", x, width), hidden_dropout));
  }
};

}  // namespace ports

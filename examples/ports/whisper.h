// Whisper, with the names of Hugging Face's weights and the sizes of whisper-tiny.
//
// Axes: b recordings, t tokens or frames, s cached positions, c and e channels, h heads, d a head's
// channels.
#pragma once

#include <einloom/einloom.h>

namespace ports {

using namespace einloom;

struct Whisper {
  std::int64_t vocabulary = 51865, start_token = 50258, mels = 80;
  std::int64_t audio_positions = 1500, text_positions = 448;
  std::int64_t width = 384, heads = 6, hidden = 1536, encoder_layers = 4, decoder_layers = 4;

  /// How many samples at 16 kHz the model hears at once.
  std::int64_t window() const { return audio_positions * 2 * hop; }

  /// The features `[b mels frames]` of `samples[b window]`.
  Tensor log_mel(Tensor samples) const {
    Tensor power = mel_spectrogram(samples, {.stft = {.n_fft = 400, .hop_length = hop},
                                             .n_mels = mels,
                                             .mel_scale = MelScale::slaney,
                                             .slaney_norm = true});
    return power_to_db(slice(power, -1, {0, -1}), 80) / 40 + 1;
  }

  /// The logits `[b t vocabulary]` of what follows each of `tokens[b t]`.
  Tensor predict(Trace& t, Tensor features, Tensor tokens) const {
    Tensor audio = encode(t, features);
    Tensor x = decode(t, tokens, audio, {});
    return linear(x, words(t));
  }

  /// As in transformers, `labels[b t]` lack the start token and are padded with -100.
  Loss loss(Trace& t, Tensor features, Tensor labels) const {
    Tensor shifted = slice(pad(labels, {{1, 0}}, static_cast<double>(start_token)), 1, {0, -1});
    return cross_entropy_loss(predict(t, features, maximum(shifted, 0)), labels, labels >= 0);
  }

  /// Transcribing starts here, once for each window: it caches what the decoder attends to.
  void listen(Trace& t, Tensor features) const {
    Tensor audio = encode(t, features);
    for (std::int64_t layer = 0; layer < decoder_layers; ++layer) {
      const Group block = t.group("model.decoder.layers", layer);
      const Group group = t.group("encoder_attn");
      const Memory cached = cache(t, audio_positions);
      const Memory fresh = memorize(t, audio);
      t.update(cached.keys, fresh.keys);
      t.update(cached.values, fresh.values);
    }
  }

  /// The logits `[1 vocabulary]` after `tokens[1 t]`, which follow `start` cached tokens.
  Tensor next(Trace& t, Tensor tokens, Tensor start) const {
    Tensor last = decode(t, tokens, {}, start)[{Slice{}, -1}];
    return linear(last, words(t));
  }

 private:
  static constexpr std::int64_t hop = 160;
  static constexpr Init small = init::normal(0.02);

  struct Memory {
    Tensor keys, values;
  };

  Tensor encode(Trace& t, Tensor features) const {
    const Group group = t.group("model.encoder");
    Tensor x = gelu(convolve(t, "conv2", gelu(convolve(t, "conv1", features, 1)), 2));
    // A state, because these sinusoids are in the file but do not train.
    x = add("b c t, t c -> b t c", x, t.state("embed_positions.weight", {audio_positions, width}));
    for (std::int64_t layer = 0; layer < encoder_layers; ++layer) {
      const Group block = t.group("layers", layer);
      x += attend_to_self(t, normalize(t, "self_attn_layer_norm", x), {});
      x += feed_forward(t, x);
    }
    return normalize(t, "layer_norm", x);
  }

  /// Takes either the encoded `audio`, or the `start` of the tokens in the caches.
  Tensor decode(Trace& t, Tensor tokens, Tensor audio, Tensor start) const {
    Tensor x = embedding(tokens, words(t));
    const Group group = t.group("model.decoder");
    Tensor places = t.weight("embed_positions.weight", {text_positions, width}, small);
    x += embedding(positions(t, x, start), places);
    for (std::int64_t layer = 0; layer < decoder_layers; ++layer) {
      const Group block = t.group("layers", layer);
      x += attend_to_self(t, normalize(t, "self_attn_layer_norm", x),
                          {.causal = true, .offset = start});
      x += attend_to_audio(t, normalize(t, "encoder_attn_layer_norm", x), audio);
      x += feed_forward(t, x);
    }
    return normalize(t, "layer_norm", x);
  }

  Tensor attend_to_self(Trace& t, Tensor x, const AttentionOptions& options) const {
    const Group group = t.group("self_attn");
    Memory memory = memorize(t, x);
    if (options.offset.defined()) {
      const Memory cached = cache(t, text_positions);
      Tensor slots = positions(t, x, options.offset);
      memory.keys = set_at("b [s] h d, t, b t h d", cached.keys, slots, memory.keys);
      memory.values = set_at("b [s] h d, t, b t h d", cached.values, slots, memory.values);
      t.update(cached.keys, memory.keys);
      t.update(cached.values, memory.values);
    }
    return attend(t, x, memory, options);
  }

  Tensor attend_to_audio(Trace& t, Tensor x, Tensor audio) const {
    const Group group = t.group("encoder_attn");
    return attend(t, x, audio.defined() ? memorize(t, audio) : cache(t, audio_positions), {});
  }

  Tensor attend(Trace& t, Tensor x, const Memory& memory, const AttentionOptions& options) const {
    Tensor queries = in_heads(project(t, "q_proj", x, width));
    Tensor mixed = attention(queries, memory.keys, memory.values, options);
    return project(t, "out_proj", id("b t h d -> b t (h d)", mixed), width);
  }

  Memory memorize(Trace& t, Tensor x) const {
    return {in_heads(linear(x, t.weight("k_proj.weight", {width, width}, small))),  // no bias
            in_heads(project(t, "v_proj", x, width))};
  }

  Memory cache(Trace& t, std::int64_t length) const {
    const Shape shape = {1, length, heads, width / heads};
    return {t.state("key_cache", shape), t.state("value_cache", shape)};
  }

  Tensor feed_forward(Trace& t, Tensor x) const {
    x = normalize(t, "final_layer_norm", x);
    return project(t, "fc2", gelu(project(t, "fc1", x, hidden)), width);
  }

  Tensor convolve(Trace& t, std::string_view name, Tensor x, std::int64_t stride) const {
    const Group group = t.group(name);
    Tensor weight = t.weight("weight", {width, x.size(1), 3}, small);
    Tensor bias = t.weight("bias", {width}, init::zeros);
    return convolution(x, weight, bias, {.stride = stride, .padding = 1});
  }

  Tensor normalize(Trace& t, std::string_view name, Tensor x) const {
    const Group group = t.group(name);
    Tensor scale = t.weight("weight", {width}, init::ones);
    return layer_norm(x, scale, t.weight("bias", {width}, init::zeros));
  }

  static Tensor project(Trace& t, std::string_view name, Tensor x, std::int64_t outputs) {
    const Group group = t.group(name);
    Tensor y = dot("b t [c], e [c] -> b t e", x, t.weight("weight", small), axis("e", outputs));
    return add("b t e, e", y, t.weight("bias", init::zeros));
  }

  Tensor words(Trace& t) const {
    return t.weight("model.decoder.embed_tokens.weight", {vocabulary, width}, small);
  }

  Tensor in_heads(Tensor x) const { return id("b t (h d) -> b t h d", x, axis("h", heads)); }

  static Tensor positions(Trace& t, Tensor x, Tensor start) {
    return start.defined() ? start + t.arange(x.size(1)) : t.arange(x.size(1));
  }
};

}  // namespace ports

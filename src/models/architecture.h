// What a GGUF file says about its language model.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace einloom::models {

/// The sizes and features of a decoder of the llama family.
struct Architecture {
  std::string name = "llama";  // as GGUF has it
  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t hidden = 0;  // units of a feed-forward layer
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_width = 0;
  std::int64_t context = 0;
  /// Within this many tokens, attention with a sliding window is attention without one.
  std::optional<std::int64_t> sliding_window;
  double epsilon = 1e-5;

  double rope_base = 10000;
  bool rope_interleaved = true;
  /// What slows each pair's rotation: linear scaling times Llama 3's factors. Empty for neither.
  std::vector<double> rope_divisors;

  bool tied_embeddings = false;
  /// Whether each head's queries and keys are normalized, as in Qwen 3.
  bool head_norms = false;
  /// The projections that have a bias, such as "attn_q".
  std::set<std::string, std::less<>> biased;
};

/// Throws, with a list of what is supported, unless `decode` computes all that the file holds.
Architecture read_architecture(const std::string& path);

}  // namespace einloom::models

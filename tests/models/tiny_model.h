// Small language models with random weights, as GGUF files that llama.cpp runs.
#pragma once

#include <ggml-cpp.h>

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.h"

namespace einloom::testing {

struct TinyModel {
  using Value = std::variant<std::uint32_t, float, std::string, bool, std::vector<std::int32_t>,
                             std::vector<std::uint64_t>, std::vector<float>>;

  std::string architecture = "llama";
  ggml_type type = GGML_TYPE_F32;  // of the matrices
  std::int64_t width = 64;
  std::int64_t head_width = 16;
  std::int64_t vocabulary = 288;
  bool tied = false;
  /// "<|im_end|>" has the output row of "<|im_start|>", as if training had met neither.
  bool has_untrained_end = false;
  bool rope_factors = false;
  bool adds_bos = true;
  bool adds_space = false;
  std::string chat_template;
  /// Added, or in place of the usual. A leading dot stands for the architecture.
  std::map<std::string, Value> keys;
  std::map<std::string, Shape> extra_tensors;
  /// In place of those of two llama layers.
  std::map<std::string, Shape> tensors;

  /// The keys, and a vocabulary of bytes, a few words and control tokens.
  gguf_context_ptr metadata() const;
  /// Returns `path`.
  std::string write(const std::string& path) const;
};

}  // namespace einloom::testing

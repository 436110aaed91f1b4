// Small language models with random weights, as GGUF files that llama.cpp runs.
#pragma once

#include <ggml.h>

#include <map>
#include <string>
#include <variant>

#include "base/shape.h"

namespace einloom::testing {

struct TinyModel {
  std::string architecture = "llama";
  ggml_type type = GGML_TYPE_F32;  // of the matrices
  std::int64_t width = 64;
  std::int64_t head_width = 16;
  bool tied = false;
  /// "<|im_end|>" has the output row of "<|im_start|>", as if training had met neither.
  bool has_untrained_end = false;
  bool rope_factors = false;
  bool adds_bos = true;
  bool adds_space = false;
  std::string chat_template;
  /// Added, or in place of the usual. A leading dot stands for the architecture.
  std::map<std::string, std::variant<std::uint32_t, float, std::string>> keys;
  std::map<std::string, Shape> extra_tensors;

  /// Two layers, and a vocabulary of bytes, a few words and control tokens. Returns `path`.
  std::string write(const std::string& path) const;
};

}  // namespace einloom::testing

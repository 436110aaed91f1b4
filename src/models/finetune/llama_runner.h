// Running a model as llama.cpp does, on the CPU.
#pragma once

#include <span>

#include "models/finetune/libllama.h"
#include "models/finetune/tokenizer.h"

namespace einloom::models {

class LlamaRunner {
 public:
  /// What is not rounded to fewer than 32 bits. Each includes those before it.
  enum class Exact { nothing, attention, products };

  struct Options {
    std::string adapter;  // a GGUF file, or empty
    std::int64_t context = 0;
    int threads = 0;
    Exact exact = Exact::nothing;
  };

  /// For a quick look at a model. With so many tokens, llama.cpp multiplies with BLAS if it has
  /// that. With so few logits, it does not decode the whole output matrix for it.
  static constexpr std::int64_t trial_tokens = 32, trial_logits = 24;

  LlamaRunner(const std::string& model, const Options& options);

  /// In place of the one before, unless the path is empty.
  void use_adapter(const std::string& path);

  /// The logits after each token from `first` up to `end`, one row after another. They last until
  /// the next call.
  std::span<const float> logits(const Tokens& tokens, std::size_t first,
                                std::size_t end = SIZE_MAX);
  /// The likeliest token each time, up to one that ends the turn, which is left out. As far as it
  /// follows the `guess`, that takes one pass.
  Tokens answer(const Tokens& prompt, const Tokens& guess, std::int64_t most_tokens);

 private:
  LlamaModel model_;
  const llama_vocab* vocabulary_;
  LlamaContext context_;
  Tokens cached_;  // what the context has read
};

}  // namespace einloom::models

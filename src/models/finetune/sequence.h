// Tokens to train on.
#pragma once

#include "models/finetune/tokenizer.h"

namespace einloom::models {

/// Tokens that attend to each other.
struct Sequence {
  Tokens tokens;
  std::vector<bool> learned;  // whether the loss falls on predicting each; never the first

  /// The tokens that the model reads: all but the last label.
  std::int64_t length() const { return std::ssize(tokens) - 1; }
  /// Drops the tokens after the last that has a loss. False if none has.
  bool end_at_last_label() {
    while (!learned.empty() && !learned.back()) learned.pop_back();
    tokens.resize(learned.size());
    return !tokens.empty();
  }
  auto operator<=>(const Sequence&) const = default;
};

/// With a loss on the tokens from `first` on.
Sequence learning_from(Tokens tokens, std::size_t first);

/// Adds EOS, unless generation stops at the last token already.
void end_with_eos(Tokens& tokens, const Tokenizer& tokenizer);

/// A prompt and what follows it. The prompt has the tokens that it has on its own, which the model
/// will be given later.
Sequence encode_completion(const Tokenizer& tokenizer, const std::string& prompt,
                           const std::string& completion);

}  // namespace einloom::models

// Finding out whether a base has learned the token that ends the data's turns.
//
// A vocabulary often has a chat's markers before any training has used them. They then all have
// nearly the same row in the output matrix. No change to the layers makes the model prefer one of
// them, so it never ends its turn.
#pragma once

#include "models/finetune/data/example.h"

namespace einloom::models {

struct UntrainedEnd {
  Token token = 0;
  /// A trained token at which generation stops too.
  std::optional<Token> substitute;
};

/// Runs the model on the end of one example.
std::optional<UntrainedEnd> find_untrained_end(const std::string& model, const Tokenizer& tokenizer,
                                               std::span<const Example> examples, int threads);

}  // namespace einloom::models

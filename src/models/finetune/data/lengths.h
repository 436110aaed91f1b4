// How many tokens the model reads at once, and what becomes of examples that have more.
#pragma once

#include "models/finetune/data/example.h"

namespace einloom::models {

enum class TooLong { refuse, cut, skip };

struct LengthLimit {
  std::int64_t tokens = 0;
  /// Who sets it, as "--length".
  std::string owner;
  TooLong too_long = TooLong::refuse;
  /// Whether plain texts too are divided only at the limit, and not into shorter pieces.
  bool is_chosen = false;
};

struct Fitted {
  ExampleList examples;
  std::vector<Place> cut;      // lost their end
  std::vector<Place> dropped;  // are left out, unless the caller refuses them
  std::int64_t needed = 0;     // the length with which none would
};

/// Divides prose, so that every token is a label once. Each piece is an example. It starts with
/// `bos` if there is one, as in llama-perplexity, and else with the last token of the piece before.
Fitted fit_to_length(ExampleList examples, const LengthLimit& limit, std::optional<Token> bos);

}  // namespace einloom::models

// Sequences of any length as rows of one length, so that a run compiles one shape.
#pragma once

#include <einloom/dataset.h>

#include "models/finetune/corpus.h"

namespace einloom::models {

struct Packed {
  /// Tokens and labels, and then documents if any row has several. See `next_token_loss`.
  Dataset rows;
  std::int64_t examples = 0;
  std::int64_t tokens = 0;   // that the model reads, without padding
  std::int64_t learned = 0;  // labels
};

/// Fills as few rows of `length` as it can. No sequence is divided.
Packed pack(std::span<const Example> examples, std::int64_t length);

/// Moves `count` examples out of the corpus: the end of a plain text, or else a random choice.
std::vector<Example> hold_out(Corpus& corpus, std::int64_t count, std::uint64_t seed);

}  // namespace einloom::models

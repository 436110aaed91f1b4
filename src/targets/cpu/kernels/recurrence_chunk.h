// A linear recurrence over a few tokens of one head, which all lie in the cache.
#pragma once

#include "targets/cpu/products/panel.h"

namespace einloom::cpu {

/// The operands of the tokens, or their gradients: panels with a row for each token, padded with
/// zeros. All but `value` and `out` are as wide as a key. Without a probe, `erase` is unused too.
struct TokenPanels {
  Matrix query, key, decay, probe, erase, value, out;
};

/// A head's state. The functions here keep its values in an order of their own.
struct StateShape {
  std::int64_t rows = 0, width = 0;

  std::int64_t floats() const { return rows * round_up(width, widest_vector); }
};

/// Copy a matrix with contiguous rows into that order, and back.
void load_state(StateShape shape, ConstMatrix from, float* state);
void store_state(StateShape shape, const float* state, Matrix to);

struct Chunk {
  std::int64_t tokens = 0;
  StateShape state;
  TokenPanels x;
};

/// The most rows of a state that are worked on together.
inline constexpr std::int64_t state_block_rows = 8;

/// Takes `state` through the chunk. Writes the outputs too, unless `x.out` is null.
void advance(const Chunk& chunk, float* state, Lookahead& lookahead);

/// Takes `d_state`, the gradient by the state after the chunk, back to that by `state`, the one
/// before it. Reads `d.out`, and writes the rest of `d`. `history` is room for `state_block_rows`
/// rows of a state before each token and after the last.
void retreat(const Chunk& chunk, const float* state, float* d_state, const TokenPanels& d,
             float* history, Lookahead& lookahead);

/// Decays that come from one number for each token: itself, or with rates, `exp(number * rate)`.
struct SharedDecay {
  std::int64_t tokens = 0, width = 0;
  ConstMatrix numbers;           // a column
  const float* rates = nullptr;  // if there are any
};

/// Fills the panel `decay`.
void spread(const SharedDecay& shared, Matrix decay);
/// From that panel and its gradient, writes the column `d_numbers`, and adds to `d_rates`.
void spread_gradient(const SharedDecay& shared, ConstMatrix decay, ConstMatrix d_decay,
                     Matrix d_numbers, float* d_rates);

}  // namespace einloom::cpu

// What attention does to one query's row of scores.
#pragma once

#include <cstdint>

namespace einloom::cpu {

struct ScoreRow {
  float* scores = nullptr;      // products of the query and the keys
  const float* bias = nullptr;  // if there is one
  float scale = 1;
  std::int64_t visible = 0;  // the keys that this query sees
  std::int64_t width = 0;    // the keys that its block sees; those beyond `visible` get zeros
};

/// Turns the scores into probabilities, and gives their logsumexp.
float softmax_row(const ScoreRow& row);

/// Turns the scores into probabilities again, and `gradient` from that of the probabilities into
/// that of the products.
void softmax_row_gradient(const ScoreRow& row, float* gradient);

}  // namespace einloom::cpu

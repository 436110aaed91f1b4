// What attention does to one query's row of scores.
#pragma once

#include <cmath>
#include <cstdint>

namespace einloom::cpu {

struct ScoreRow {
  float* scores = nullptr;      // products of the query and the keys
  const float* bias = nullptr;  // if there is one
  float scale = 1;
  float cap = 0;  // if not 0
  float sink = -INFINITY;
  const float* slope = nullptr;         // if there is one: on the bias, or else on the distances
  std::int64_t position = 0;            // of the query among the keys, for those distances
  std::int64_t first = 0, visible = 0;  // the query sees the keys from the one up to the other
  std::int64_t width = 0;               // the keys that its block sees; the rest get zeros
};

/// Turns the scores into probabilities, and gives their logsumexp.
float softmax_row(const ScoreRow& row);

/// Turns the scores into probabilities again, and `gradient` from that of the probabilities into
/// that of the products. `scratch` is a row to work in.
void softmax_row_gradient(const ScoreRow& row, float* gradient, float* scratch);

}  // namespace einloom::cpu

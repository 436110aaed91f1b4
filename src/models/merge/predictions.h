// What a model predicts on some text, and how far another's predictions are from that.
#pragma once

#include <span>
#include <vector>

#include "models/merge/text_runner.h"

namespace einloom::models {

/// Of each distribution it keeps the likeliest tokens, and the others as one.
class Predictions {
 public:
  /// Those of the learned tokens of `text`, with the runner's adapter.
  Predictions(TextRunner& runner, std::vector<Sequence> text);

  std::int64_t tokens() const { return std::ssize(likeliest_); }

  /// The mean Kullback-Leibler divergence of the runner's predictions from these, in nats.
  double divergence_of(TextRunner& runner, float strength = 1) const;

 private:
  std::vector<Sequence> text_;
  std::vector<Tokens> likeliest_;
  std::vector<std::vector<double>> probabilities_;
};

}  // namespace einloom::models

#include "models/merge/predictions.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace einloom::models {
namespace {

Tokens likeliest_tokens(std::span<const float> logits) {
  constexpr std::ptrdiff_t most = 256;
  Tokens tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto end = tokens.begin() + std::min(most, std::ssize(tokens));
  std::ranges::partial_sort(tokens, end, std::greater(), [&](Token t) { return logits[t]; });
  return {tokens.begin(), end};
}

/// Of each of `tokens`, and last of all others. None is 0.
std::vector<double> probabilities_of(const Tokens& tokens, std::span<const float> logits) {
  constexpr double least = 1e-12;
  const float top = std::ranges::max(logits);
  double total = 0, others = 1;
  for (const float logit : logits) total += std::exp(logit - top);
  std::vector<double> probabilities;
  for (const Token token : tokens) {
    probabilities.push_back(std::max(std::exp(logits[token] - top) / total, least));
    others -= probabilities.back();
  }
  probabilities.push_back(std::max(others, least));
  return probabilities;
}

}  // namespace

Predictions::Predictions(TextRunner& runner, std::vector<Sequence> text) : text_(std::move(text)) {
  runner.run(text_, {.on_logits = [&](std::span<const float> logits) {
               likeliest_.push_back(likeliest_tokens(logits));
               probabilities_.push_back(probabilities_of(likeliest_.back(), logits));
             }});
}

double Predictions::divergence_of(TextRunner& runner, float strength) const {
  double sum = 0;
  std::size_t position = 0;
  runner.run(text_, {.strength = strength, .on_logits = [&](std::span<const float> logits) {
                       const std::vector<double>& p = probabilities_[position];
                       const std::vector<double> q =
                           probabilities_of(likeliest_[position++], logits);
                       for (std::size_t i = 0; i < p.size(); ++i)
                         sum += p[i] * std::log(p[i] / q[i]);
                     }});
  return sum / static_cast<double>(position);
}

}  // namespace einloom::models

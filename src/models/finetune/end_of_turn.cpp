#include "models/finetune/end_of_turn.h"

#include <algorithm>
#include <cmath>

#include "models/finetune/llama_runner.h"

namespace einloom::models {
namespace {

/// Fewer positions would let two trained tokens agree by chance.
constexpr std::int64_t fewest_positions = 8;

double standard_deviation(std::span<const float> values) {
  double sum = 0, squares = 0;
  for (const double value : values) {
    sum += value;
    squares += value * value;
  }
  const auto count = static_cast<double>(values.size());
  return std::sqrt(std::max(squares / count - (sum / count) * (sum / count), 0.0));
}

/// Whether a token at which generation goes on has nearly the same logit at every position.
bool has_twin(Token token, std::span<const float> logits, const Tokenizer& tokenizer) {
  const std::int64_t size = tokenizer.size();
  const double tolerance = 0.15 * standard_deviation(logits.last(size));
  const auto is_twin = [&](Token other) {
    for (std::int64_t row = 0; row < std::ssize(logits); row += size) {
      if (std::abs(logits[row + token] - logits[row + other]) > tolerance) return false;
    }
    return !tokenizer.ends_turn(other);
  };
  for (Token other = 0; other < size; ++other) {
    if (is_twin(other)) return true;
  }
  return false;
}

}  // namespace

std::optional<UntrainedEnd> find_untrained_end(const std::string& model, const Tokenizer& tokenizer,
                                               std::span<const Example> examples, int threads) {
  const auto ended = std::ranges::find_if(examples, [&](const Example& example) {
    const Sequence& sequence = example.sequences.back();
    return sequence.length() >= fewest_positions && tokenizer.ends_turn(sequence.tokens.back());
  });
  if (ended == examples.end()) return std::nullopt;
  const Sequence& sequence = ended->sequences.back();
  const auto end = sequence.tokens.end() - 1;
  const std::int64_t read = std::min(sequence.length(), LlamaRunner::trial_tokens);
  LlamaRunner runner(model, {.context = read, .threads = threads});
  const std::span logits =
      runner.logits({end - read, end}, read - std::min(read, LlamaRunner::trial_logits));
  if (!has_twin(*end, logits, tokenizer)) return std::nullopt;

  Tokens candidates;
  if (tokenizer.eos()) candidates.push_back(*tokenizer.eos());
  for (Token token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.ends_turn(token)) candidates.push_back(token);
  }
  const auto trained = std::ranges::find_if(
      candidates, [&](Token token) { return !has_twin(token, logits, tokenizer); });
  return UntrainedEnd{*end, trained != candidates.end() ? std::optional(*trained) : std::nullopt};
}

}  // namespace einloom::models

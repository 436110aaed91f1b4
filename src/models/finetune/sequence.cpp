#include "models/finetune/sequence.h"

#include <algorithm>

namespace einloom::models {

Sequence learning_from(Tokens tokens, std::size_t first) {
  std::vector<bool> learned(tokens.size());
  for (std::size_t i = std::max<std::size_t>(first, 1); i < tokens.size(); ++i) learned[i] = true;
  return {std::move(tokens), std::move(learned)};
}

void end_with_eos(Tokens& tokens, const Tokenizer& tokenizer) {
  const bool ended = !tokens.empty() && tokenizer.ends_turn(tokens.back());
  if (!ended && tokenizer.eos()) tokens.push_back(*tokenizer.eos());
}

Sequence encode_completion(const Tokenizer& tokenizer, const std::string& prompt,
                           const std::string& completion) {
  const Tokens given = tokenizer.encode_start(prompt);
  Tokens tokens = tokenizer.encode_start(prompt + completion);
  if (std::ranges::mismatch(given, tokens).in1 != given.end()) {
    // A token spans the border.
    tokens = given;
    const Tokens rest = tokenizer.encode_continuation(completion);
    tokens.insert(tokens.end(), rest.begin(), rest.end());
  }
  // What follows the end of the turn, such as a line end, is never generated.
  const auto start = tokens.begin() + std::ssize(given);
  auto end = tokens.end();
  while (end != start && !tokenizer.ends_turn(end[-1])) --end;
  if (end != start) {
    tokens.erase(end, tokens.end());
  } else if (tokenizer.eos()) {
    tokens.push_back(*tokenizer.eos());
  }
  return learning_from(std::move(tokens), given.size());
}

}  // namespace einloom::models

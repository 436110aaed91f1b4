#include "models/finetune/data/lengths.h"

#include <algorithm>

namespace einloom::models {
namespace {

/// Longer pieces cost more for each token, and teach little more.
std::int64_t piece_length(const Example& example, const LengthLimit& limit) {
  if (limit.is_chosen) return limit.tokens;
  return std::min<std::int64_t>(limit.tokens,
                                example.kind == Example::Kind::plain_text ? 512 : 2048);
}

void add_pieces(ExampleList& pieces, const Example& prose, std::int64_t length,
                std::optional<Token> bos) {
  const Tokens& tokens = prose.sequences.front().tokens;
  for (std::int64_t start = 0; start + 1 < std::ssize(tokens); start += length) {
    Tokens piece(tokens.begin() + start,
                 tokens.begin() + std::min(start + length + 1, std::ssize(tokens)));
    piece.front() = bos.value_or(piece.front());
    pieces.push_back({{learning_from(std::move(piece), 1)}, {}, prose.kind, prose.place});
  }
}

/// False if nothing is left to learn.
bool cut_to(std::vector<Sequence>& sequences, std::int64_t length) {
  std::vector<Sequence> left;
  for (Sequence& sequence : sequences) {
    sequence.tokens.resize(std::min(sequence.length(), length) + 1);
    sequence.learned.resize(sequence.tokens.size());
    if (sequence.end_at_last_label()) left.push_back(std::move(sequence));
  }
  sequences = std::move(left);
  return !sequences.empty();
}

bool cut_to(Example& example, std::int64_t length) {
  return cut_to(example.sequences, length) &&
         (example.rejected.empty() || cut_to(example.rejected, length));
}

}  // namespace

Fitted fit_to_length(ExampleList examples, const LengthLimit& limit, std::optional<Token> bos) {
  Fitted fitted;
  for (Example& example : examples) {
    if (example.kind != Example::Kind::whole) {
      add_pieces(fitted.examples, example, piece_length(example, limit), bos);
      continue;
    }
    fitted.needed = std::max(fitted.needed, example.longest());
    if (example.longest() > limit.tokens) {
      const bool stays = limit.too_long == TooLong::cut && cut_to(example, limit.tokens);
      (stays ? fitted.cut : fitted.dropped).push_back(example.place);
      if (!stays) continue;
    }
    fitted.examples.push_back(std::move(example));
  }
  return fitted;
}

}  // namespace einloom::models

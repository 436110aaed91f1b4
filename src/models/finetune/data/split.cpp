#include "models/finetune/data/split.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/error.h"
#include "base/random.h"

namespace einloom::models {
namespace {

constexpr double usual_share = 0.05, largest_share = 0.1;
constexpr std::int64_t fewest_examples = 5, most_examples = 200;
constexpr std::int64_t enough_examples = 20;  // however short their answers are
constexpr std::int64_t fewest_tokens = 100, most_tokens = 100'000;  // with a loss

using Hashes = std::unordered_set<std::uint64_t>;

std::int64_t share_of(std::int64_t count, double share) {
  return std::llround(share * static_cast<double>(count));
}

/// Copies count once, since they measure nothing new.
Hashes choose_examples(std::vector<const Example*> distinct, std::optional<double> share,
                       std::uint64_t seed) {
  const std::int64_t count = std::ssize(distinct);
  const std::int64_t wanted =
      share ? share_of(count, *share)
            : std::clamp(share_of(count, usual_share), fewest_examples, most_examples);
  const std::uint64_t key = named_key(seed, "validation");
  Hashes chosen;
  std::int64_t tokens = 0;
  while (std::ssize(chosen) < wanted ||
         (!share && tokens < fewest_tokens && std::ssize(chosen) < enough_examples)) {
    if (!share && std::ssize(chosen) == share_of(count, largest_share)) return {};
    std::swap(distinct.back(), distinct[random_bits(key, chosen.size()) % distinct.size()]);
    chosen.insert(distinct.back()->hash());
    tokens += distinct.back()->learned();
    distinct.pop_back();
  }
  return chosen;
}

/// The two parts share a token, which is the last label of one and the start of the other.
Example cut_off_end(Example& text, std::int64_t labels) {
  Sequence& whole = text.sequences.front();
  Example end{.kind = text.kind, .place = text.place};
  end.sequences = {learning_from({whole.tokens.end() - labels - 1, whole.tokens.end()}, 1)};
  whole.tokens.resize(whole.tokens.size() - labels);
  whole.learned.resize(whole.tokens.size());
  return end;
}

double share_of_texts(std::int64_t tokens) {
  const std::int64_t wanted = std::clamp(share_of(tokens, usual_share), fewest_tokens, most_tokens);
  if (wanted > share_of(tokens, largest_share)) return 0;
  return static_cast<double>(wanted) / static_cast<double>(tokens);
}

}  // namespace

ExampleList hold_out(ExampleList& examples, std::optional<double> share, std::uint64_t seed) {
  Hashes seen;
  std::vector<const Example*> distinct;
  std::int64_t text_tokens = 0;
  for (const Example& example : examples) {
    if (example.kind == Example::Kind::plain_text) {
      text_tokens += example.length();
    } else if (seen.insert(example.hash()).second) {
      distinct.push_back(&example);
    }
  }
  const Hashes chosen = choose_examples(distinct, share, seed);
  const double text_share = share.value_or(share_of_texts(text_tokens));

  ExampleList kept, held;
  for (Example& example : examples) {
    const bool is_text = example.kind == Example::Kind::plain_text;
    const std::int64_t labels =
        std::min(share_of(example.length(), text_share), example.length() - 1);
    if (is_text && labels > 0) held.push_back(cut_off_end(example, labels));
    (!is_text && chosen.contains(example.hash()) ? held : kept).push_back(std::move(example));
  }
  if (share > 0 && (held.empty() || kept.empty())) {
    fail("--validation-split {} leaves none of the {} for {}", *share,
         text_tokens > 0 ? "text" : counted(std::ssize(distinct), "different example"),
         held.empty() ? "validation" : "training");
  }
  examples = std::move(kept);
  return held;
}

std::int64_t count_copies(std::span<const Example> validation, std::span<const Example> training) {
  Hashes trained;
  for (const Example& example : training) trained.insert(example.hash());
  return std::ranges::count_if(validation,
                               [&](const Example& each) { return trained.contains(each.hash()); });
}

}  // namespace einloom::models

#include "models/finetune/data/example.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/random.h"

namespace einloom::models {
namespace {

template <class Visit>
void for_each_sequence(const Example& example, const Visit& visit) {
  std::ranges::for_each(example.sequences, visit);
  std::ranges::for_each(example.rejected, visit);
}

}  // namespace

std::int64_t Example::length() const {
  std::int64_t sum = 0;
  for_each_sequence(*this, [&](const Sequence& sequence) { sum += sequence.length(); });
  return sum;
}

std::int64_t Example::longest() const {
  std::int64_t most = 0;
  for_each_sequence(*this, [&](const Sequence& each) { most = std::max(most, each.length()); });
  return most;
}

std::int64_t Example::learned() const {
  std::int64_t sum = 0;
  for_each_sequence(*this,
                    [&](const Sequence& each) { sum += std::ranges::count(each.learned, true); });
  return sum;
}

std::uint64_t Example::hash() const {
  std::uint64_t key = sequences.size();
  for_each_sequence(*this, [&](const Sequence& sequence) {
    key = random_bits(key, sequence.tokens.size());
    for (std::size_t i = 0; i < sequence.tokens.size(); ++i)
      key = random_bits(key, 2ULL * sequence.tokens[i] + (sequence.learned[i] ? 1 : 0));
  });
  return key;
}

std::int64_t total(std::span<const Example> examples, std::int64_t (Example::*count)() const) {
  std::int64_t sum = 0;
  for (const Example& example : examples) sum += (example.*count)();
  return sum;
}

std::string fingerprint(std::span<const Example> examples) {
  std::uint64_t key = 0;
  for (const Example& example : examples) key = random_bits(key, example.hash());
  return fmt::format("{} with checksum {:08x}", counted(std::ssize(examples), "example"),
                     key >> 32);
}

}  // namespace einloom::models

#include "models/finetune/packing.h"

#include <algorithm>
#include <map>

#include "base/random.h"
#include "models/llama.h"

namespace einloom::models {
namespace {

using Row = std::vector<const Sequence*>;

std::int64_t length_of(const Sequence* sequence) { return std::ssize(sequence->tokens) - 1; }

/// Best fit, the longest first.
std::vector<Row> assign_rows(std::span<const Example> examples, std::int64_t length) {
  std::multimap<std::int64_t, const Sequence*, std::greater<>> by_length;
  for (const Example& example : examples) {
    for (const Sequence& sequence : example) by_length.emplace(length_of(&sequence), &sequence);
  }

  std::vector<Row> rows;
  std::multimap<std::int64_t, std::size_t> row_by_room;
  for (const auto& [needed, sequence] : by_length) {
    auto tightest = row_by_room.lower_bound(needed);
    if (tightest == row_by_room.end()) {
      tightest = row_by_room.emplace(length, rows.size());
      rows.emplace_back();
    }
    const auto [room, row] = *tightest;
    row_by_room.erase(tightest);
    row_by_room.emplace(room - needed, row);
    rows[row].push_back(sequence);
  }
  return rows;
}

}  // namespace

Packed pack(std::span<const Example> examples, std::int64_t length) {
  const std::vector<Row> rows = assign_rows(examples, length);
  std::vector arrays(3, Array(DType::i32, {std::ssize(rows), length}));
  const std::span tokens = arrays[0].data<Token>(), labels = arrays[1].data<Token>();
  const std::span documents = arrays[2].data<std::int32_t>();
  std::ranges::fill(labels, no_label);

  // Padding comes last in its row, where no other token sees it.
  std::int64_t filled = 0, learned = 0;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    std::size_t at = row * length;
    for (std::int32_t document = 0; const Sequence* sequence : rows[row]) {
      for (std::int64_t i = 0; i < length_of(sequence); ++i, ++at, ++filled) {
        tokens[at] = sequence->tokens[i];
        documents[at] = document;
        if (sequence->learned[i + 1]) labels[at] = sequence->tokens[i + 1];
      }
      learned += std::ranges::count(sequence->learned, true);
      ++document;
    }
  }
  if (std::ranges::all_of(rows, [](const Row& row) { return row.size() == 1; })) arrays.pop_back();
  return {Dataset(std::move(arrays)), std::ssize(examples), filled, learned};
}

std::vector<Example> hold_out(Corpus& corpus, std::int64_t count, std::uint64_t seed) {
  std::vector<Example>& examples = corpus.examples;
  const std::uint64_t key = named_key(seed, "validation");
  std::vector<Example> held;
  while (std::ssize(held) < count) {
    if (!corpus.is_plain_text) {
      examples.back().swap(examples[random_bits(key, held.size()) % examples.size()]);
    }
    held.push_back(std::move(examples.back()));
    examples.pop_back();
  }
  return held;
}

}  // namespace einloom::models

#include "models/finetune/packing.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "base/shape.h"

namespace einloom::models {
namespace {

using Row = std::vector<Block::Entry>;

std::int64_t width_of(const Row& row) {
  std::int64_t tokens = 0;
  for (const Block::Entry& entry : row) tokens += entry.sequence->length();
  return tokens;
}

/// Four widths to an octave, so that padding takes about a tenth.
std::int64_t padded_width(std::int64_t tokens, const Layout& layout) {
  const auto step = std::max<std::int64_t>(std::bit_floor<std::uint64_t>(tokens) / 4, 16);
  return std::min(divide_up(tokens, step) * step, std::max(layout.widest, tokens));
}

Row row_of_pair(const Example& example) {
  Row row;
  for (const Sequence& sequence : example.sequences) row.push_back({&sequence, false});
  for (const Sequence& sequence : example.rejected) row.push_back({&sequence, true});
  return row;
}

std::vector<Row> assign_rows(const Selection& examples, const Layout& layout) {
  std::vector<Row> rows;
  std::vector<const Sequence*> sequences;
  std::vector<std::int64_t> lengths;
  for (const Example* example : examples) {
    if (!example->rejected.empty()) {
      rows.push_back(row_of_pair(*example));
      continue;
    }
    for (const Sequence& sequence : example->sequences) {
      sequences.push_back(&sequence);
      lengths.push_back(sequence.length());
    }
  }
  // Each process should get a row.
  const std::int64_t share =
      divide_up(std::reduce(lengths.begin(), lengths.end()), layout.processes);
  const std::int64_t capacity = layout.packs ? std::min(layout.row, share) : 0;
  for (const std::vector<std::size_t>& bin : fill_bins(lengths, capacity)) {
    Row& row = rows.emplace_back();
    for (const std::size_t index : bin) row.push_back({sequences[index], false});
  }
  std::ranges::sort(rows, std::greater(), width_of);
  return rows;
}

bool has_room(const Block& block, std::int64_t width, const Layout& layout) {
  // A large batch would pad many rows to the width of one long example.
  const bool wastes =
      layout.tokens_at_once > 0 && block.width > layout.row && 2 * width <= block.width;
  return !wastes && std::ssize(block.rows) < layout.rows_at_once(block.width);
}

void give_each_sequence_a_part(Block& block, const Layout& layout) {
  std::int64_t longest = 0;
  for (const Row& row : block.rows) {
    block.parts = std::max(block.parts, std::ssize(row));
    for (const Block::Entry& entry : row) longest = std::max(longest, entry.sequence->length());
  }
  block.width = block.parts * padded_width(longest, layout);
}

std::vector<Array> empty_arrays(const Shape& shape, bool is_packed, bool has_sides) {
  std::vector arrays(is_packed ? 3 : 2, Array(DType::i32, shape));
  if (has_sides) arrays.emplace_back(DType::f32, shape);
  return arrays;
}

/// Logits take a fifth of a small model's time, and a prompt needs none. Halving keeps the shapes
/// few.
void keep_only_labelled(std::vector<Array>& arrays) {
  constexpr std::int64_t fewest = 32;
  const std::int64_t rows = arrays[1].shape()[0], width = arrays[1].shape()[1];
  const std::span all = arrays[1].data<Token>();
  std::int64_t most = 0;
  for (std::int64_t row = 0; row < rows; ++row)
    most = std::max(most, width - std::ranges::count(all.subspan(row * width, width), no_label));
  const std::int64_t kept = std::max<std::int64_t>(std::bit_ceil<std::uint64_t>(most), fewest);
  if (2 * kept > width) return;

  Array labels(DType::i32, {rows, kept}), labelled(DType::i32, {rows, kept});
  std::ranges::fill(labels.data<Token>(), no_label);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = 0, at = row * kept; i < width; ++i) {
      if (all[row * width + i] == no_label) continue;
      labels.data<Token>()[at] = all[row * width + i];
      labelled.data<std::int32_t>()[at++] = static_cast<std::int32_t>(i);
    }
  }
  arrays[1] = std::move(labels);
  arrays.push_back(std::move(labelled));
}

}  // namespace

Selection select_all(std::span<const Example> examples) {
  Selection all;
  for (const Example& example : examples) all.push_back(&example);
  return all;
}

std::vector<std::vector<std::size_t>> fill_bins(std::span<const std::int64_t> sizes,
                                                std::int64_t capacity) {
  std::multimap<std::int64_t, std::size_t, std::greater<>> by_size;
  for (std::size_t i = 0; i < sizes.size(); ++i) by_size.emplace(sizes[i], i);

  std::vector<std::vector<std::size_t>> bins;
  std::multimap<std::int64_t, std::size_t> bin_by_room;
  for (const auto& [size, index] : by_size) {
    auto tightest = bin_by_room.lower_bound(size);
    if (tightest == bin_by_room.end()) {
      tightest = bin_by_room.emplace(capacity, bins.size());
      bins.emplace_back();
    }
    const auto [room, bin] = *tightest;
    bin_by_room.erase(tightest);
    bin_by_room.emplace(room - size, bin);
    bins[bin].push_back(index);
  }
  return bins;
}

std::int64_t Layout::rows_at_once(std::int64_t width) const {
  constexpr std::int64_t efficient_tokens = 256;
  return physical_batch.value_or(
             std::max(divide_up(efficient_tokens, width), tokens_at_once / width)) *
         processes;
}

std::vector<Block> pack(const Selection& examples, const Layout& layout) {
  std::vector<Block> blocks;
  for (Row& row : assign_rows(examples, layout)) {
    const std::int64_t width = padded_width(width_of(row), layout);
    if (blocks.empty() || !has_room(blocks.back(), width, layout))
      blocks.push_back({.width = width});
    blocks.back().rows.push_back(std::move(row));
  }
  for (Block& block : blocks) {
    if (!layout.packs && block.rows.front().size() > 1) give_each_sequence_a_part(block, layout);
  }
  return blocks;
}

std::vector<Array> to_arrays(const Block& block, const Layout& layout) {
  const bool is_packed =
      block.parts == 0 && std::ranges::any_of(block.rows, [](auto& row) { return row.size() > 1; });
  const bool has_sides = block.rows.front().back().is_rejected;
  Shape shape = {std::ssize(block.rows), block.width};
  if (block.parts > 0) shape = {shape[0], block.parts, block.width / block.parts};
  std::vector arrays = empty_arrays(shape, is_packed, has_sides);
  const std::span tokens = arrays[0].data<Token>(), labels = arrays[1].data<Token>();
  std::ranges::fill(labels, no_label);

  // Padding comes last in its row, where no other token sees it.
  for (std::int64_t row = 0; row < std::ssize(block.rows); ++row) {
    std::int64_t at = row * block.width;
    for (const auto& [sequence, is_rejected] : block.rows[row]) {
      const std::int64_t length = sequence->length();
      std::copy_n(sequence->tokens.begin(), length, tokens.begin() + at);
      for (std::int64_t i = 1; i <= length; ++i) {
        if (sequence->learned[i]) labels[at + i - 1] = sequence->tokens[i];
      }
      if (is_packed) {
        const std::span positions = arrays[2].data<std::int32_t>().subspan(at, length);
        std::iota(positions.begin(), positions.end(), 0);
      }
      if (has_sides)
        std::fill_n(arrays.back().data<float>().begin() + at, length, is_rejected ? -1 : 1);
      at += block.parts > 0 ? shape.back() : length;
    }
    // The padding counts as few sequences, since attention on a GPU has room for only so many.
    const std::int64_t longest = block.rows.front().front().sequence->length();
    for (std::int64_t i = 0; is_packed && at + i < (row + 1) * block.width; ++i)
      arrays[2].data<std::int32_t>()[at + i] = static_cast<std::int32_t>(i % longest);
  }
  if (layout.relabelled)
    std::ranges::replace(labels, layout.relabelled->first, layout.relabelled->second);
  if (!has_sides) keep_only_labelled(arrays);
  return arrays;
}

std::vector<Array> largest_arrays(const Layout& layout, std::int64_t tokens, bool has_preferences) {
  const std::int64_t width = padded_width(std::min(tokens, layout.widest), layout);
  const std::int64_t rows =
      std::min(layout.rows_at_once(width),
               divide_up(std::max(tokens, layout.tokens_at_once * layout.processes), width));
  if (!layout.packs && has_preferences) return empty_arrays({rows, 2, width}, false, true);
  const bool is_packed = layout.packs && (has_preferences || width <= layout.row);
  return empty_arrays({rows, width}, is_packed, has_preferences);
}

Loss loss_of_arrays(Trace& t, const Decoder& decode, std::vector<Tensor> arrays, double beta) {
  const bool has_sides = arrays.back().dtype() == DType::f32;
  Tensor last;
  if (has_sides || arrays[1].shape() != arrays[0].shape()) {
    last = arrays.back();
    arrays.pop_back();
  }
  const Tensor positions = arrays.size() > 2 ? arrays[2] : Tensor{};
  if (has_sides) return preference_loss(t, decode, arrays[0], arrays[1], positions, last, beta);
  return next_token_loss(decode(t, arrays[0], positions), arrays[1], last);
}

}  // namespace einloom::models

#include "models/finetune/packing.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "base/shape.h"

namespace einloom::models {
namespace {

using Row = std::vector<Block::Entry>;

/// Its mask has 64 MiB.
constexpr std::int64_t widest_shared_row = 4096;

std::int64_t prefix_of(const Row& row) {
  const Sequence& first = *row.front().sequence;
  std::int64_t length = first.length() - 1;
  for (const auto& [sequence, is_rejected] : row) {
    length = std::min(length, sequence->length() - 1);
    for (std::int64_t i = 0; i < length; ++i) {
      if (sequence->tokens[i] != first.tokens[i] || sequence->learned[i + 1]) length = i;
    }
  }
  return std::max<std::int64_t>(length, 0);
}

std::int64_t width_of(const Row& row, bool shares_prefix) {
  std::int64_t tokens = shares_prefix ? (1 - std::ssize(row)) * prefix_of(row) : 0;
  for (const Block::Entry& entry : row) tokens += entry.sequence->length();
  return tokens;
}

/// Four widths to an octave, so that padding takes about a tenth.
std::int64_t padded_width(std::int64_t tokens, const Layout& layout) {
  const auto step = std::max<std::int64_t>(std::bit_floor<std::uint64_t>(tokens) / 4, 16);
  return std::min(divide_up(tokens, step) * step, std::max(layout.widest, tokens));
}

Row row_of(const Example& example) {
  Row row;
  for (const Sequence& sequence : example.sequences) row.push_back({&sequence, false});
  for (const Sequence& sequence : example.rejected) row.push_back({&sequence, true});
  return row;
}

std::vector<Row> assign_rows(const Selection& examples, const Layout& layout,
                             bool shares_prefixes) {
  const std::int64_t prefix = shares_prefixes ? shared_prefix(examples) : 0;
  std::vector<Row> rows;
  std::vector<const Sequence*> sequences;
  std::vector<std::int64_t> lengths;
  for (const Example* example : examples) {
    if (!example->rejected.empty()) {
      rows.push_back(row_of(*example));
      continue;
    }
    for (const Sequence& sequence : example->sequences) {
      sequences.push_back(&sequence);
      lengths.push_back(sequence.length() - prefix);
    }
  }
  // Each process should get a row.
  const std::int64_t share =
      divide_up(std::reduce(lengths.begin(), lengths.end()), layout.processes);
  const std::int64_t width =
      shares_prefixes ? std::min(row_behind_prefix(prefix), layout.widest) : layout.row;
  for (const std::vector<std::size_t>& bin :
       fill_bins(lengths, layout.packs ? std::min(width - prefix, share) : 0)) {
    Row& row = rows.emplace_back();
    for (const std::size_t index : bin) row.push_back({sequences[index], false});
  }
  std::ranges::sort(rows, std::greater(),
                    [&](const Row& row) { return width_of(row, shares_prefixes); });
  return rows;
}

/// Attention then needs a mask, and skips none of the keys that other sequences own.
bool repays_sharing(const std::vector<Row>& rows) {
  std::int64_t shared = 0, apart = 0;
  for (const Row& row : rows) {
    shared += width_of(row, true);
    apart += width_of(row, false);
    if (row.size() > 1 && width_of(row, true) > widest_shared_row) return false;
  }
  return 6 * shared < 5 * apart;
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

std::int64_t shared_prefix(const Selection& examples) {
  Row all;
  for (const Example* example : examples)
    std::ranges::copy(row_of(*example), std::back_inserter(all));
  return all.empty() ? 0 : prefix_of(all);
}

std::int64_t row_behind_prefix(std::int64_t prefix) {
  return std::min(prefix + Layout().row, widest_shared_row);
}

std::vector<Block> pack(const Selection& examples, const Layout& layout) {
  std::vector<Row> rows = assign_rows(examples, layout, layout.shares_prefixes);
  const bool shares = layout.shares_prefixes && repays_sharing(rows);
  if (shares != layout.shares_prefixes) rows = assign_rows(examples, layout, shares);
  std::vector<Block> blocks;
  for (Row& row : rows) {
    const std::int64_t width = padded_width(width_of(row, shares), layout);
    if (blocks.empty() || !has_room(blocks.back(), width, layout))
      blocks.push_back({.width = width});
    blocks.back().shares_prefixes |= shares && row.size() > 1;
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
  Array prefixes(DType::i32, {shape[0]});

  // Padding comes last in its row, where no other token sees it.
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    const std::int64_t start = row * block.width;
    const std::int64_t prefix = block.shares_prefixes ? prefix_of(block.rows[row]) : 0;
    prefixes.data<std::int32_t>()[row] = static_cast<std::int32_t>(prefix);
    std::int64_t at = start;
    for (const auto& [sequence, is_rejected] : block.rows[row]) {
      const std::int64_t first = at == start ? 0 : prefix;
      for (std::int64_t i = first, to = at; i < sequence->length(); ++i, ++to) {
        tokens[to] = sequence->tokens[i];
        if (sequence->learned[i + 1]) labels[to] = sequence->tokens[i + 1];
        if (is_packed) arrays[2].data<std::int32_t>()[to] = static_cast<std::int32_t>(i);
        if (has_sides) arrays.back().data<float>()[to] = is_rejected ? -1 : 1;
      }
      at += block.parts > 0 ? shape.back() : sequence->length() - first;
    }
    // The padding counts as few sequences, since attention on a GPU has room for only so many.
    const std::int64_t longest = block.rows.front().front().sequence->length();
    for (std::int64_t i = 0; is_packed && at + i < (row + 1) * block.width; ++i)
      arrays[2].data<std::int32_t>()[at + i] = static_cast<std::int32_t>(i % longest);
  }
  if (layout.relabelled)
    std::ranges::replace(labels, layout.relabelled->first, layout.relabelled->second);
  if (block.shares_prefixes) arrays.insert(arrays.begin() + 3, std::move(prefixes));
  if (!has_sides) keep_only_labelled(arrays);
  return arrays;
}

std::vector<Array> largest_arrays(const Layout& layout, std::int64_t tokens, bool has_preferences) {
  const std::int64_t width = padded_width(std::min(tokens, layout.widest), layout);
  const std::int64_t rows =
      std::min(layout.rows_at_once(width),
               divide_up(std::max(tokens, layout.tokens_at_once * layout.processes), width));
  if (!layout.packs && has_preferences) return empty_arrays({rows, 2, width}, false, true);
  const bool shares = layout.shares_prefixes && width <= widest_shared_row;
  const bool is_packed = layout.packs && (has_preferences || shares || width <= layout.row);
  std::vector arrays = empty_arrays({rows, width}, is_packed, has_preferences);
  if (shares) arrays.insert(arrays.begin() + 3, Array(DType::i32, {rows}));
  return arrays;
}

Loss loss_of_arrays(Trace& t, const Decoder& decode, std::vector<Tensor> arrays, double beta) {
  const bool has_sides = arrays.back().dtype() == DType::f32;
  Tensor last;
  if (has_sides || arrays[1].shape() != arrays[0].shape()) {
    last = arrays.back();
    arrays.pop_back();
  }
  arrays.resize(4);
  const Packed packed{arrays[2], arrays[3]};
  if (has_sides) return preference_loss(t, decode, arrays[0], arrays[1], packed, last, beta);
  return next_token_loss(decode(t, arrays[0], packed), arrays[1], last);
}

}  // namespace einloom::models

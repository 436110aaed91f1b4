#include "inspect/diff/layouts.h"

#include <algorithm>
#include <numeric>

#include "base/shape.h"

namespace einloom::inspect {
namespace {

constexpr std::size_t most_permuted_axes = 5;
constexpr std::int64_t widest_head = 512;

Shape picked(const Shape& values, std::span<const int> order) {
  Shape result;
  for (const int axis : order) result.push_back(values[axis]);
  return result;
}

/// Every order of that many axes but the plain one.
std::vector<std::vector<int>> permutations(std::size_t rank) {
  std::vector<std::vector<int>> orders;
  if (rank > most_permuted_axes) return orders;
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  while (std::ranges::next_permutation(order).found) orders.push_back(order);
  return orders;
}

void add_permutations(std::vector<Layout>& layouts, const Shape& node, const Shape& activation) {
  const Shape strides = row_major_strides(activation);
  for (const std::vector<int>& order : permutations(activation.size())) {
    layouts.push_back(
        {picked(activation, order), picked(strides, order), 0, Layout::Kind::permuted});
  }
  if (node == activation) return;
  for (const std::vector<int>& order : permutations(node.size())) {
    const Shape permuted_strides = row_major_strides(picked(node, order));
    Layout layout{node, node, 0, Layout::Kind::permuted};
    for (std::size_t i = 0; i < order.size(); ++i) layout.strides[order[i]] = permuted_strides[i];
    layouts.push_back(std::move(layout));
  }
}

// llama.cpp's converter reorders the rows of the query and key weights in this way.
void add_rotary_pairs(std::vector<Layout>& layouts, std::int64_t count, std::int64_t row) {
  constexpr Layout::Kind kind = Layout::Kind::interleaved;
  for (std::int64_t head = 4; head <= std::min(row, widest_head); head += 2) {
    if (row % head != 0) continue;
    layouts.push_back({{count / head, head / 2, 2}, {head, 1, head / 2}, 0, kind});
    layouts.push_back({{count / head, 2, head / 2}, {head, 1, 2}, 0, kind});
  }
}

}  // namespace

std::int64_t Layout::index(std::int64_t position) const {
  std::int64_t at = offset;
  for (std::size_t axis = sizes.size() - 1; axis > 0; --axis) {
    at += position % sizes[axis] * strides[axis];
    position /= sizes[axis];
  }
  return at + position * strides[0];
}

std::string_view describe(Layout::Kind kind) {
  switch (kind) {
    case Layout::Kind::plain: break;
    case Layout::Kind::permuted: return "permuted";
    case Layout::Kind::interleaved: return "the halves of each head are interleaved";
    case Layout::Kind::last_row: return "only the last row";
  }
  return "";
}

Shape comparable_counts(const Shape& activation) {
  const std::int64_t count = element_count(activation);
  const bool has_rows = !activation.empty() && activation.back() > 1 && activation.back() < count;
  return has_rows ? Shape{count, activation.back()} : Shape{count};
}

std::vector<Layout> find_layouts(const Shape& node, Shape activation) {
  const std::int64_t count = element_count(node), whole = element_count(activation);
  if (count < whole) return {{{count}, {1}, whole - count, Layout::Kind::last_row}};
  std::vector<Layout> layouts = {{{count}, {1}}};
  std::erase(activation, 1);
  add_permutations(layouts, node, activation);
  if (!activation.empty()) add_rotary_pairs(layouts, count, activation.back());
  return layouts;
}

}  // namespace einloom::inspect

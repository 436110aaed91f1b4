// The orders in which a node may hold the elements of an activation.
#pragma once

#include <einloom/types.h>

#include <string_view>

namespace einloom::inspect {

/// Maps a node's elements, in logical order, to those of a row-major activation.
struct Layout {
  enum class Kind { plain, permuted, interleaved, last_row };

  Shape sizes, strides;
  std::int64_t offset = 0;
  Kind kind = Kind::plain;

  std::int64_t index(std::int64_t position) const;
};

/// As "permuted". Empty for the same order.
std::string_view describe(Layout::Kind kind);

/// The element counts of the nodes that `find_layouts` can find a layout for.
Shape comparable_counts(const Shape& activation);

/// The plainest first: a reshape, a permutation of either side's axes, and the two conventions for
/// the pairs of a rotary embedding. A node may also hold only the last row, as when a program
/// computes the logits of the last token alone. `node` has no axis of size 1.
std::vector<Layout> find_layouts(const Shape& node, Shape activation);

}  // namespace einloom::inspect

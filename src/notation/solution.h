// What the notation answers: plain data, free of ellipses, with every size known.
#pragma once

#include <einloom/types.h>

#include <string>
#include <vector>

namespace einloom::notation {

/// A range of bytes in the expression.
struct Span {
  int begin = 0;
  int end = 0;
};

/// An index into `Solution::axes`.
using AxisId = int;
using AxisIds = std::vector<AxisId>;

struct Axis {
  std::string name;  // "c", "s.1" under an ellipsis, "3" for a number, "(a b)" once fused
  std::int64_t size = 0;
  bool bracketed = false;
};

/// One axis, the row-major product of its parts, or their concatenation.
struct Dimension {
  enum class Kind { axis, product, sum };

  Kind kind = Kind::axis;
  AxisId axis = 0;
  std::vector<Dimension> parts;
  Span span;
  int bracket_pair = 0;  // counts from 1; only neighbours within one pair may fuse
};

/// The dimensions of one operand.
using Layout = std::vector<Dimension>;

struct Solution {
  std::vector<Axis> axes;
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;

  std::int64_t size_of(const Dimension& dimension) const;
  Shape shape_of(const Layout& layout) const;
  Shape sizes_of(const AxisIds& ids) const;
  /// The bracketed axes of `layout`, in order.
  AxisIds bracketed_in(const Layout& layout) const;
};

/// Calls `visit` on each dimension of kind `axis`, from left to right.
template <class Visit>
void for_each_axis(const Layout& layout, const Visit& visit) {
  for (const Dimension& dimension : layout) {
    if (dimension.kind == Dimension::Kind::axis) visit(dimension);
    for_each_axis(dimension.parts, visit);
  }
}

/// Every axis of `layout` from left to right, with repeats.
AxisIds axes_of(const Layout& layout);

/// `layout` with its products replaced by their parts: only axes and concatenations remain.
Layout opened(const Layout& layout);

/// The axes of each piece that concatenations split `layouts` into, the leftmost varying slowest.
std::vector<AxisIds> pieces_of(const std::vector<Layout>& layouts);

bool contains(const AxisIds& ids, AxisId id);

}  // namespace einloom::notation

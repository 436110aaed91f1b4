#include "notation/solution.h"

#include <algorithm>

namespace einloom::notation {
namespace {

void open_into(const Layout& layout, Layout& result) {
  for (const Dimension& dimension : layout) {
    if (dimension.kind == Dimension::Kind::product) {
      open_into(dimension.parts, result);
    } else {
      result.push_back(dimension);
    }
  }
}

// Continues each of `pieces` with `dimension`, in every way that it splits.
void extend(std::vector<AxisIds>& pieces, const Dimension& dimension) {
  switch (dimension.kind) {
    case Dimension::Kind::axis:
      for (AxisIds& piece : pieces) piece.push_back(dimension.axis);
      return;
    case Dimension::Kind::product:
      for (const Dimension& part : dimension.parts) extend(pieces, part);
      return;
    case Dimension::Kind::sum:
      std::vector<AxisIds> all;
      for (const AxisIds& piece : pieces) {
        for (const Dimension& part : dimension.parts) {
          std::vector<AxisIds> branch{piece};
          extend(branch, part);
          all.insert(all.end(), branch.begin(), branch.end());
        }
      }
      pieces = std::move(all);
  }
}

}  // namespace

std::int64_t Solution::size_of(const Dimension& dimension) const {
  if (dimension.kind == Dimension::Kind::axis) return axes[dimension.axis].size;
  const bool is_sum = dimension.kind == Dimension::Kind::sum;
  std::int64_t size = is_sum ? 0 : 1;
  for (const Dimension& part : dimension.parts) {
    size = is_sum ? size + size_of(part) : size * size_of(part);
  }
  return size;
}

Shape Solution::shape_of(const Layout& layout) const {
  Shape shape;
  shape.reserve(layout.size());
  for (const Dimension& dimension : layout) shape.push_back(size_of(dimension));
  return shape;
}

Shape Solution::sizes_of(const AxisIds& ids) const {
  Shape shape;
  shape.reserve(ids.size());
  for (const AxisId id : ids) shape.push_back(axes[id].size);
  return shape;
}

AxisIds Solution::bracketed_in(const Layout& layout) const {
  AxisIds ids = axes_of(layout);
  std::erase_if(ids, [&](AxisId id) { return !axes[id].bracketed; });
  return ids;
}

AxisIds axes_of(const Layout& layout) {
  AxisIds ids;
  ids.reserve(2 * layout.size());
  for_each_axis(layout, [&](const Dimension& leaf) { ids.push_back(leaf.axis); });
  return ids;
}

Layout opened(const Layout& layout) {
  Layout result;
  open_into(layout, result);
  return result;
}

std::vector<AxisIds> pieces_of(const std::vector<Layout>& layouts) {
  std::vector<AxisIds> all;
  for (const Layout& layout : layouts) {
    std::vector<AxisIds> pieces(1);
    for (const Dimension& dimension : layout) extend(pieces, dimension);
    for (AxisIds& piece : pieces) all.push_back(std::move(piece));
  }
  return all;
}

bool contains(const AxisIds& ids, AxisId id) { return std::ranges::find(ids, id) != ids.end(); }

}  // namespace einloom::notation

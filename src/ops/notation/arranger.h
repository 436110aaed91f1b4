// Tensors whose axes have names, and the fewest nodes that bring them into another order.
#pragma once

#include <einloom/tensor.h>

#include <span>

#include "notation/solution.h"

namespace einloom::lowering {

using notation::AxisId;
using notation::AxisIds;
using notation::contains;
using notation::Layout;

/// A tensor whose elements lie in row-major order over `axes`. Each of its dimensions is a run of
/// those axes, or has size 1. Axes of size 1 are never listed.
struct Labelled {
  Tensor tensor;
  AxisIds axes;
};

/// The axes of each dimension of a tensor. An empty group is a dimension of size 1.
using Groups = std::vector<AxisIds>;

/// `groups`, cut wherever `key` differs between neighbouring axes.
template <class Key>
Groups cut(const Groups& groups, const Key& key) {
  Groups result;
  result.reserve(groups.size());
  for (const AxisIds& group : groups) {
    result.emplace_back();
    for (const AxisId id : group) {
      if (!result.back().empty() && key(result.back().back()) != key(id)) result.emplace_back();
      result.back().push_back(id);
    }
  }
  return result;
}

/// The axes for which `keep` holds, in their order.
template <class Keep>
AxisIds those_of(AxisIds axes, const Keep& keep) {
  std::erase_if(axes, [&](AxisId id) { return !keep(id); });
  return axes;
}

/// Which of up to 64 `operands` have the axis, as a bit for each.
std::uint64_t presence(std::span<const Labelled> operands, AxisId id);
/// `groups`, cut so that each operand has all the axes of a group or none.
Groups cut_by_presence(const Groups& groups, std::span<const Labelled> operands);
/// The axes of `groups` in order.
AxisIds flattened(const Groups& groups);
/// The axes of `groups` that some operand has, in order.
AxisIds present_in(const Groups& groups, std::span<const Labelled> operands);
/// `first`, then the axes of `second` that it lacks.
AxisIds merged(AxisIds first, const AxisIds& second);

class Arranger {
 public:
  explicit Arranger(const notation::Solution& solution) : solution_(solution) {}

  const notation::Solution& solution() const { return solution_; }
  bool is_bracketed(AxisId id) const { return solution_.axes[id].bracketed; }
  std::int64_t size_of(AxisId id) const { return solution_.axes[id].size; }
  /// Throws if the axes have more elements than a tensor may.
  std::int64_t size_of(const AxisIds& axes) const;

  /// The dimensions of a layout without concatenations.
  Groups groups_of(const Layout& layout) const;
  /// The dimensions that `x` has now. If it has no elements, one for each axis.
  Groups groups_of(const Labelled& x) const;

  /// An operand that `layout` describes, with the diagonal taken along each repeated axis.
  Labelled open(Tensor x, const Layout& layout) const;
  /// `x` with a dimension for each group, of the axes in it that `x` has.
  Tensor align(const Labelled& x, const Groups& groups) const;
  /// `x` with a dimension for each group, repeated along the axes that it lacks.
  Tensor broadcast(const Labelled& x, const Groups& groups) const;
  /// `x` as the output that `layout` describes.
  Tensor close(const Labelled& x, const Layout& layout) const;

 private:
  Shape shape_of(const Groups& groups) const;
  Labelled take_diagonal(Labelled x, std::size_t repeat) const;
  Groups blocks_to_permute(const Labelled& x, const Groups& target, const AxisIds& order) const;

  const notation::Solution& solution_;
};

}  // namespace einloom::lowering

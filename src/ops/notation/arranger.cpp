#include "ops/notation/arranger.h"

#include <algorithm>
#include <array>
#include <functional>

#include "base/shape.h"

namespace einloom::lowering {
namespace {

std::ptrdiff_t place_of(AxisId id, const AxisIds& axes) {
  return std::ranges::find(axes, id) - axes.begin();
}

bool are_runs_of(const Groups& groups, const AxisIds& axes) {
  return std::ranges::all_of(groups, [&](const AxisIds& group) {
    return group.empty() || !std::ranges::search(axes, group).empty();
  });
}

// The order of `blocks` that gives `target`. Blocks of size 1 go where the target has such.
std::vector<int> permutation(const Groups& blocks, const Groups& target) {
  std::vector<int> order;
  order.reserve(blocks.size());
  auto next_unit = blocks.begin();
  const auto place_unit = [&] {
    next_unit = std::find(next_unit, blocks.end(), AxisIds{});
    if (next_unit != blocks.end()) order.push_back(static_cast<int>(next_unit++ - blocks.begin()));
  };
  for (const AxisIds& group : target) {
    if (group.empty()) place_unit();
    for (const AxisId id : group) {
      for (int block = 0; block < blocks.size(); ++block) {
        if (!blocks[block].empty() && blocks[block][0] == id) order.push_back(block);
      }
    }
  }
  while (order.size() < blocks.size()) place_unit();
  return order;
}

}  // namespace

std::uint64_t presence(std::span<const Labelled> operands, AxisId id) {
  std::uint64_t bits = 0;
  for (const Labelled& operand : operands) bits = 2 * bits + (contains(operand.axes, id) ? 1 : 0);
  return bits;
}

Groups cut_by_presence(const Groups& groups, std::span<const Labelled> operands) {
  return cut(groups, [&](AxisId id) { return presence(operands, id); });
}

AxisIds flattened(const Groups& groups) {
  AxisIds axes;
  axes.reserve(2 * groups.size());
  for (const AxisIds& group : groups) axes.insert(axes.end(), group.begin(), group.end());
  return axes;
}

AxisIds present_in(const Groups& groups, std::span<const Labelled> operands) {
  return those_of(flattened(groups), [&](AxisId id) { return presence(operands, id) != 0; });
}

AxisIds merged(AxisIds first, const AxisIds& second) {
  for (const AxisId id : second) {
    if (!contains(first, id)) first.push_back(id);
  }
  return first;
}

std::int64_t Arranger::size_of(const AxisIds& axes) const {
  std::int64_t size = 1;
  for (const AxisId id : axes) size = element_count(std::array{size, size_of(id)});
  return size;
}

Shape Arranger::shape_of(const Groups& groups) const {
  Shape shape;
  shape.reserve(groups.size());
  for (const AxisIds& group : groups) shape.push_back(size_of(group));
  return shape;
}

Groups Arranger::groups_of(const Layout& layout) const {
  Groups groups(layout.size());
  for (std::size_t i = 0; i < layout.size(); ++i) {
    const auto note = [&](const notation::Dimension& leaf) {
      if (size_of(leaf.axis) != 1) groups[i].push_back(leaf.axis);
    };
    if (layout[i].kind == notation::Dimension::Kind::axis) note(layout[i]);
    for_each_axis(layout[i].parts, note);
  }
  return groups;
}

Groups Arranger::groups_of(const Labelled& x) const {
  const Shape& shape = x.tensor.shape();
  // A size of 0 does not tell which axes make it up, but any dimensions fit no elements.
  if (element_count(shape) == 0 && !x.axes.empty()) return cut({x.axes}, std::identity());
  Groups groups(shape.size());
  auto next = x.axes.begin();
  for (std::size_t i = 0; i < shape.size(); ++i) {
    for (std::int64_t rest = shape[i]; rest > 1; rest /= size_of(*next++)) {
      groups[i].push_back(*next);
    }
  }
  return groups;
}

Labelled Arranger::open(Tensor x, const Layout& layout) const {
  Labelled result{std::move(x),
                  those_of(axes_of(layout), [&](AxisId id) { return size_of(id) != 1; })};
  for (std::size_t i = 0; i < result.axes.size();) {
    if (place_of(result.axes[i], result.axes) == i) {
      ++i;
    } else {
      result = take_diagonal(std::move(result), i);
    }
  }
  return result;
}

// In a flattened n by n square, the diagonal is every (n + 1)th element.
Labelled Arranger::take_diagonal(Labelled x, std::size_t repeat) const {
  const AxisId id = x.axes[repeat];
  const auto first = x.axes.begin() + place_of(id, x.axes);
  const auto second = x.axes.begin() + static_cast<std::ptrdiff_t>(repeat);
  const std::int64_t size = size_of(id);
  const std::int64_t before = size_of(AxisIds(x.axes.begin(), first));
  const std::int64_t between = size_of(AxisIds(first + 1, second));
  const std::int64_t after = size_of(AxisIds(second + 1, x.axes.end()));
  if (between > 1) {
    x.tensor = permute(reshape(x.tensor, {before, size, between, size, after}), {0, 1, 3, 2, 4});
  }
  x.tensor = reshape(x.tensor, {before, size * size, between * after});
  x.tensor = slice(x.tensor, 1, {.step = size + 1});
  x.axes.erase(second);
  return x;
}

// The dimensions in which to permute `x`: its own or the target's where they will do, which saves
// the reshape before or after, and else the fewest.
Groups Arranger::blocks_to_permute(const Labelled& x, const Groups& target,
                                   const AxisIds& order) const {
  Groups own = groups_of(x);
  if (are_runs_of(own, order)) return own;
  if (are_runs_of(target, x.axes)) {
    Groups blocks = target;
    std::ranges::sort(blocks, {}, [&](const AxisIds& block) {
      return block.empty() ? -1 : place_of(block[0], x.axes);
    });
    return blocks;
  }
  return cut({x.axes}, [&](AxisId id) { return place_of(id, order) - place_of(id, x.axes); });
}

Tensor Arranger::align(const Labelled& x, const Groups& groups) const {
  Groups target = groups;
  for (AxisIds& group : target)
    std::erase_if(group, [&](AxisId id) { return !contains(x.axes, id); });
  const AxisIds order = flattened(target);
  if (order == x.axes) return reshape(x.tensor, shape_of(target));
  const Groups blocks = blocks_to_permute(x, target, order);
  const Tensor permuted = permute(reshape(x.tensor, shape_of(blocks)), permutation(blocks, target));
  return reshape(permuted, shape_of(target));
}

Tensor Arranger::broadcast(const Labelled& x, const Groups& groups) const {
  std::size_t count = 0;
  for (const AxisIds& group : groups) count += group.size();
  if (count == x.axes.size()) return align(x, groups);
  const Groups pure = cut_by_presence(groups, {&x, 1});
  return reshape(expand(align(x, pure), shape_of(pure)), shape_of(groups));
}

Tensor Arranger::close(const Labelled& x, const Layout& layout) const {
  return broadcast(x, groups_of(layout));
}

}  // namespace einloom::lowering

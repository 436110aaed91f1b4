// Where a tensor's elements lie in memory, apart from its shape.
#pragma once

#include <optional>
#include <vector>

#include "base/shape.h"

namespace einloom::ggml_target {

/// `size` positions, `stride` elements apart. A stride of 0 repeats.
struct Run {
  std::int64_t size = 1;
  std::int64_t stride = 0;
  bool operator==(const Run&) const = default;
};

/// Nested loops, outermost first, that visit a tensor's elements in row-major order. One axis may
/// span several runs and one run several axes, so a reshape never changes them.
using Runs = std::vector<Run>;

/// The same visit with the fewest runs.
Runs merged(const Runs& runs);
Runs joined(const std::vector<Runs>& groups);
Shape sizes_of(const Runs& runs);
bool repeats(const Runs& runs);
Runs without_repeats(Runs runs);
/// Whether they visit consecutive elements.
bool is_dense(const Runs& runs);

/// The runs of each axis, or nothing if an axis ends inside a run that it does not divide.
std::optional<std::vector<Runs>> split(const Runs& runs, const Shape& shape);
/// The order in which some runs lie in memory. An op that treats all elements or rows alike can
/// work in that order, and needs no copy of a permuted operand.
class MemoryOrder {
 public:
  explicit MemoryOrder(Runs runs);

  /// Runs of the same sizes in this order, less those that the original repeats along.
  Runs apply(const Runs& runs) const;
  Runs sorted() const { return apply(runs_); }
  /// The original order over a dense result, which has `width` elements for each position.
  Runs restored(std::int64_t width = 1) const;

 private:
  Runs runs_;
  std::vector<int> order_;
};

}  // namespace einloom::ggml_target

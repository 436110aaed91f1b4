#include "inspect/reduce/shrink.h"

#include "inspect/runs/changes.h"
#include "inspect/runs/diagnosis.h"
#include "inspect/runs/threshold.h"

namespace einloom::inspect {
namespace {

/// A fault that needed fusion or an overlap must still need it, or this has found another.
bool adopt(Case& known, Examiner& examiner, std::optional<Excerpt> smaller) {
  if (!smaller || (known.conditions != Conditions() && !examiner.passes(*smaller, {})))
    return false;
  return examiner.try_instead(known, std::move(*smaller)) == Reaction::fails_alike;
}

/// Returns whether the axis got shorter.
bool shorten(Case& known, Examiner& examiner, const Axis& axis) {
  const std::int64_t all = axis.size / axis.unit;
  std::int64_t units = all;
  for (const bool keeps_end : {false, true}) {
    const Excerpt whole = known.excerpt;
    const auto fails = [&](std::int64_t count) {
      const std::int64_t start = keeps_end ? units - count : 0;
      return adopt(known, examiner, sliced(whole, axis, start * axis.unit, count * axis.unit));
    };
    units = find_threshold(units - 1, fails).value_or(units);
  }
  return units < all;
}

}  // namespace

void drop_nodes(Case& known, Examiner& examiner, const capture::Reader& reader,
                const capture::GraphRecord& graph) {
  const std::vector<int>& kept = known.excerpt.origins;
  for (std::int64_t count = std::ssize(kept) / 2; count > 0; count /= 2) {
    for (std::int64_t start = 0; start + count <= std::ssize(kept) && count < std::ssize(kept);) {
      std::vector<int> nodes = kept;
      nodes.erase(nodes.begin() + start, nodes.begin() + start + count);
      if (!adopt(known, examiner, cut(reader, graph, nodes))) start += count;
    }
  }
}

void shrink_tensors(Case& known, Examiner& examiner) {
  straighten_inputs(known, examiner);
  // Shortening one axis may tie others, or let them go.
  for (bool shrank = true; std::exchange(shrank, false);) {
    for (const Axis& axis : axes_of(known.excerpt)) shrank |= shorten(known, examiner, axis);
  }
}

}  // namespace einloom::inspect

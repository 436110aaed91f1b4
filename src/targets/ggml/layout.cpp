#include "targets/ggml/layout.h"

#include <algorithm>
#include <ranges>

namespace einloom::ggml_target {

Runs merged(const Runs& runs) {
  Runs result;
  for (const Run& run : runs) {
    if (run.size == 1) continue;
    if (!result.empty() && result.back().stride == run.size * run.stride) {
      result.back() = {result.back().size * run.size, run.stride};
    } else {
      result.push_back(run);
    }
  }
  return result;
}

Runs joined(const std::vector<Runs>& groups) {
  Runs runs;
  for (const Runs& group : groups) runs.insert(runs.end(), group.begin(), group.end());
  return runs;
}

Shape sizes_of(const Runs& runs) {
  Shape sizes(runs.size());
  std::ranges::transform(runs, sizes.begin(), &Run::size);
  return sizes;
}

bool repeats(const Runs& runs) {
  return std::ranges::any_of(runs, [](Run run) { return run.size > 1 && run.stride == 0; });
}

Runs without_repeats(Runs runs) {
  std::erase_if(runs, [](Run run) { return run.stride == 0; });
  return runs;
}

bool is_dense(const Runs& runs) {
  const Runs fewest = merged(runs);
  return fewest.empty() || (fewest.size() == 1 && fewest[0].stride == 1);
}

std::optional<std::vector<Runs>> split(const Runs& runs, const Shape& shape) {
  Runs left = merged(runs);
  auto next = left.begin();
  std::vector<Runs> groups(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (std::int64_t size = shape[axis]; size > 1;) {
      const std::int64_t taken = std::min(size, next->size);
      if (std::max(size, next->size) % taken != 0) return std::nullopt;
      size /= taken;
      next->size /= taken;
      groups[axis].push_back({taken, next->stride * next->size});
      if (next->size == 1) ++next;
    }
  }
  return groups;
}

MemoryOrder::MemoryOrder(Runs runs) : runs_(std::move(runs)) {
  for (int i = 0; i < runs_.size(); ++i) {
    if (runs_[i].stride != 0) order_.push_back(i);
  }
  std::ranges::sort(order_, std::greater(), [&](int i) { return runs_[i].stride; });
}

Runs MemoryOrder::apply(const Runs& runs) const {
  Runs result(order_.size());
  std::ranges::transform(order_, result.begin(), [&](int i) { return runs[i]; });
  return result;
}

Runs MemoryOrder::restored(std::int64_t width) const {
  Runs result = runs_;
  for (int i : std::views::reverse(order_)) {
    result[i].stride = width;
    width *= result[i].size;
  }
  return result;
}

}  // namespace einloom::ggml_target

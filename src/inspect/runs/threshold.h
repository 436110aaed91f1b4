// Finding where an experiment begins to fail, with few and small experiments.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace einloom::inspect {

/// A number from 1 to `most` at which `holds` does, and one below which it does not: the least, if
/// it holds from there on. Tries the powers of two first. Empty if it holds at none of those, nor
/// at `most`.
template <class Predicate>
std::optional<std::int64_t> find_threshold(std::int64_t most, Predicate holds) {
  if (most < 1) return std::nullopt;
  std::int64_t below = 0;
  std::int64_t found = 1;
  while (!holds(found)) {
    if (found == most) return std::nullopt;
    below = found;
    found = std::min(2 * found, most);
  }
  while (found - below > 1) {
    const std::int64_t middle = (below + found) / 2;
    (holds(middle) ? found : below) = middle;
  }
  return found;
}

}  // namespace einloom::inspect

// Ranges of graphs and nodes, as users type them.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

namespace einloom::capture {

struct Range {
  std::int64_t first = 0;
  std::int64_t last = std::numeric_limits<std::int64_t>::max();

  bool contains(std::int64_t number) const { return number >= first && number <= last; }
};

/// In place of a range of graphs.
inline constexpr std::string_view last_graph = "last";

/// Reads "3", "3-5" or "3-". An error names `option`.
Range parse_range(std::string_view option, std::string_view text);

}  // namespace einloom::capture

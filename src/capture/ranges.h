// Ranges of graphs and nodes, as users type them.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

namespace einloom::capture {

struct Range {
  std::int64_t first = 0;
  std::int64_t last = std::numeric_limits<std::int64_t>::max();

  bool contains(std::int64_t number) const { return number >= first && number <= last; }
};

/// Reads "3", "3-5" or "3-". An error names `option`.
Range parse_range(std::string_view option, std::string_view text);

class Reader;

/// The numbers of a capture's graphs in the range `text`, or all if that is empty. Throws if the
/// range holds none.
std::vector<std::int64_t> choose_graphs(const Reader& reader, std::string_view option,
                                        std::string_view text);

}  // namespace einloom::capture

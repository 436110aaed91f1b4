#include "base/names.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <functional>

namespace einloom {

bool name_matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool matches_any(std::span<const std::string> patterns, const std::string& name) {
  return std::ranges::any_of(
      patterns, [&](const std::string& pattern) { return name_matches(pattern, name); });
}

const std::string* unmatched_pattern(std::span<const std::string> patterns,
                                     std::span<const std::string> names) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(names, std::bind_front(name_matches, pattern))) return &pattern;
  }
  return nullptr;
}

std::string listed_names(std::span<const std::string> names) {
  constexpr std::size_t shown = 8;
  if (names.empty()) return "none";
  std::string text;
  for (const std::string& name : names.first(std::min(shown, names.size()))) {
    text += fmt::format("{}{:?}", text.empty() ? "" : ", ", name);
  }
  return names.size() > shown ? fmt::format("{} and {} more", text, names.size() - shown) : text;
}

}  // namespace einloom

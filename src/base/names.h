// Names of weights and groups: picking them by pattern, and listing them in messages.
#pragma once

#include <span>
#include <string>

namespace einloom {

/// Whether the whole `name` is `pattern`, or fits it with the shell's `*`, `?` and `[...]`.
bool name_matches(const std::string& pattern, const std::string& name);

/// Whether one of `patterns` matches `name`.
bool matches_any(std::span<const std::string> patterns, const std::string& name);

/// The first of `patterns` that matches none of `names`, or null.
const std::string* unmatched_pattern(std::span<const std::string> patterns,
                                     std::span<const std::string> names);

/// The first few, quoted, or "none".
std::string listed_names(std::span<const std::string> names);

}  // namespace einloom

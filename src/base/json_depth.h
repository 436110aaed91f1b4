// The limit on nesting in JSON. A parser takes fifty times the text's memory for a run of brackets.
#pragma once

#include <string_view>

namespace einloom {

inline constexpr int max_json_depth = 64;

/// Throws an `Error` if lists and objects nest more deeply. `text` need not be valid JSON.
void check_json_depth(std::string_view text);

}  // namespace einloom

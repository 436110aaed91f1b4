// Text from the data or the model, for a terminal.
#pragma once

#include <fmt/format.h>

#include <string>

namespace einloom::models {

/// With escapes for line ends and for all that would steer the terminal.
inline std::string on_one_line(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  std::string line;
  for (std::size_t i = 1; i + 1 < quoted.size(); ++i) {
    const bool escapes = quoted[i] == '\\';
    if (escapes && quoted[++i] != '"') line += '\\';
    line += quoted[i];
  }
  return line;
}

}  // namespace einloom::models

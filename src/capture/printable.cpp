#include "capture/printable.h"

#include <fmt/format.h>

namespace einloom::capture {

std::string printable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  std::string plain;
  for (std::size_t at = 1; at + 1 < quoted.size(); ++at) {
    if (quoted[at] == '\\' && (quoted[at + 1] == '"' || quoted[at + 1] == '\\')) ++at;
    plain += quoted[at];
  }
  return plain;
}

}  // namespace einloom::capture

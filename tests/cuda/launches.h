// Reading what `explain` says of a program on the cuda device.
#pragma once

#include <string>
#include <string_view>

namespace einloom::testing {

/// How often `part` occurs among the launches that `explain` lists.
inline int count_launches(const std::string& explanation, std::string_view part) {
  int count = 0;
  for (auto at = explanation.find(part, explanation.find("as one graph")); at != std::string::npos;
       at = explanation.find(part, at + 1)) {
    ++count;
  }
  return count;
}

}  // namespace einloom::testing

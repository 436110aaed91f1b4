// How a verb starts the child process that replays nodes.
#pragma once

#include <string>
#include <vector>

namespace einloom::tools {

/// This program again, with the hidden verb that `add_check` adds.
inline std::vector<std::string> replay_server() {
  return {"/proc/self/exe", "serve-replays", "--"};
}

}  // namespace einloom::tools

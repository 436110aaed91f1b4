// How a verb starts the child process that replays nodes.
#pragma once

#include <string>
#include <vector>

namespace einloom::tools {

/// The verb, left out of the help, that `add_check` adds.
inline constexpr const char* replay_verb = "serve-replays";

inline std::vector<std::string> replay_server() { return {"/proc/self/exe", replay_verb, "--"}; }

}  // namespace einloom::tools

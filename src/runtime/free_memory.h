// How much more of the host's memory this process may use.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace einloom {

/// What Linux has free or can reclaim, within the limits of the process's control groups (version
/// 1 or 2). Nothing if it does not tell. `root` is the folder that holds proc/ and sys/.
std::optional<std::size_t> free_host_memory(const std::string& root = "");

}  // namespace einloom

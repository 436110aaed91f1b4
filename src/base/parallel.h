// Independent pieces of work, spread over the cores.
#pragma once

#include <cstddef>
#include <functional>

namespace einloom {

/// Calls `work` with each number below `count`. If a call throws, no more begin, and this throws.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace einloom

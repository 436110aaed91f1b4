// Counting heap allocations.
#pragma once

#include <cstdint>

namespace einloom::testing {

/// The calls of `operator new` so far, by this program and by its libraries.
std::int64_t allocations();

}  // namespace einloom::testing

// Seeded random programs, for tests that compare two ways of running one.
#pragma once

#include <einloom/program.h>

namespace einloom::testing {

/// The seeds to try: `count` of them from 0, or those that the environment variable
/// EINLOOM_TEST_SEEDS names, as "5000" for a count or "17:18" for a range.
std::vector<std::uint64_t> test_seeds(std::uint64_t count);

/// A function without arguments, whose leaves are weights and state. It updates some of the state,
/// and returns several values and, for most seeds, gradients. It may be ill conditioned.
Traced<Outputs> random_program(std::uint64_t seed);

}  // namespace einloom::testing

// Counting the behaviours of a training loop that ggml-opt's users rely on.
#pragma once

#include <gtest/gtest.h>

#include <array>

namespace einloom::testing {

/// Counts the behaviours. Each is checked within the scope of one `Behaviour`.
class Behaviour {
 public:
  Behaviour(int& count, const std::string& name) : trace_(__FILE__, __LINE__, name) { ++count; }

 private:
  ::testing::ScopedTrace trace_;
};

/// Takes the counts for datasets, the gradient, forward and backward, an epoch against fit, the
/// validation split, accumulation and regression.
inline void expect_118_behaviours(const std::array<int, 7>& counts) {
  EXPECT_EQ(counts, (std::array{28, 1, 15, 1, 24, 48, 1}));
}

}  // namespace einloom::testing

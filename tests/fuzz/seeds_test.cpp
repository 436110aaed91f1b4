// Keeps the fuzz targets working without a fuzzer.
#include <gtest/gtest.h>

#include <random>

#include "fuzz/target.h"

namespace einloom::fuzz {
namespace {

class FuzzTarget : public ::testing::TestWithParam<const Target*> {};

// A seed that is refused would leave the fuzzer at the parser's first check.
TEST_P(FuzzTarget, AcceptsItsSeeds) {
  const Seeds seeds = GetParam()->seeds();
  ASSERT_FALSE(seeds.empty());
  for (const std::string& seed : seeds)
    EXPECT_NO_THROW(GetParam()->read(seed)) << ::testing::PrintToString(seed);
}

TEST_P(FuzzTarget, AnswersDamageWithAnError) {
  const Seeds seeds = GetParam()->seeds();
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string input = seeds[random() % seeds.size()];
    const std::size_t place = random() % input.size();
    input[place] = static_cast<char>(input[place] ^ (1 << random() % 8));
    if (trial % 4 == 0) input.resize(place);
    EXPECT_NO_THROW(refused += !accepts(*GetParam(), input)) << ::testing::PrintToString(input);
  }
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(, FuzzTarget, ::testing::ValuesIn(targets),
                         [](const auto& test) { return std::string(test.param->name); });

}  // namespace
}  // namespace einloom::fuzz

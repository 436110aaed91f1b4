// Random programs on every device against the reference.
#include "support/random_programs.h"

#include <algorithm>
#include <map>

#include "support/conditioning.h"
#include "support/devices.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

using RandomPrograms = DeviceTest;
ON_EVERY_DEVICE(RandomPrograms);

constexpr std::uint64_t seed_count = 300;

bool is_fair(std::uint64_t seed) {
  static std::map<std::uint64_t, bool> known;
  if (!known.contains(seed)) {
    const ir::Graph graph = traced(random_program(seed));
    known[seed] = is_well_conditioned(graph, first_values(graph));
  }
  return known[seed];
}

::testing::AssertionResult matches_reference(std::uint64_t seed, const Device& device) {
  const Weights exact(Device::open("reference"));
  const Weights weights(device);
  Program program(random_program(seed), weights);
  const std::vector<Array> expected = Program(random_program(seed), exact)();
  const std::vector<Array> actual = program();
  const std::string row = row_for(device.name(), program.explain({}));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    auto result = agrees(actual[i], expected[i], row);
    if (!result) return result << ", output " << i << " of\n" << program.explain({});
  }
  for (const std::string& name : exact.names()) {
    auto result = agrees(weights.get(name), exact.get(name), row);
    if (!result) return result << ", " << name << " after\n" << program.explain({});
  }
  return ::testing::AssertionSuccess();
}

TEST_P(RandomPrograms, MatchTheReference) {
  const Device opened = device();
  for (std::uint64_t seed : test_seeds(seed_count)) {
    SCOPED_TRACE(::testing::Message() << "EINLOOM_TEST_SEEDS=" << seed << ":" << seed + 1);
    if (!is_fair(seed)) continue;
    ASSERT_NO_THROW(ASSERT_TRUE(matches_reference(seed, opened)));
  }
}

TEST(Determinism, CpuGivesTheSameBitsAtAGivenThreadCount) {
  if (std::ranges::count(Device::names(), "cpu") == 0) GTEST_SKIP() << "this build has no cpu";
  for (int threads : {1, 3}) {
    const auto open = [&] { return Device::open("cpu", {.threads = threads}); };
    for (std::uint64_t seed : test_seeds(seed_count / 3)) {
      SCOPED_TRACE(::testing::Message() << threads << " threads, seed " << seed);
      const auto run = [&] { return Program(random_program(seed), open())(); };
      ASSERT_TRUE(run() == run());
      if (is_fair(seed)) {
        ASSERT_TRUE(matches_reference(seed, open()));
      }
    }
  }
}

TEST(Conditioning, KeepsMostRandomPrograms) {
  int kept = 0;
  for (std::uint64_t seed = 0; seed < seed_count; ++seed) kept += is_fair(seed);
  EXPECT_GT(kept, seed_count * 2 / 3);
}

TEST(Conditioning, RefusesWhatRoundingDecides) {
  const auto is_kept = [](Tensor (*function)(Tensor)) {
    const ir::Graph graph = traced([&](Trace&, Tensor x) { return function(x); }, {{{}, {3}}});
    return is_well_conditioned(graph, {{0.5, 1.25, 2}});
  };
  EXPECT_TRUE(is_kept([](Tensor x) { return where(exp(x) > 2, x, sum(x)); }));
  EXPECT_FALSE(is_kept([](Tensor x) { return exp(log(x)) > x; }));
  EXPECT_FALSE(is_kept([](Tensor x) { return (x + 1000) - 1000; }));
  EXPECT_FALSE(is_kept([](Tensor x) { return log(exp(x * 100)); }));
}

}  // namespace
}  // namespace einloom::testing

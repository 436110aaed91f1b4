// How cpu divides work among more threads, and more unequal cores, than the tests have.
#ifdef EINLOOM_HAS_CPU
#include "targets/cpu/products/division.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "targets/cpu/crew.h"
#include "targets/cpu/threads.h"

namespace einloom::testing {
namespace {

/// The results of a 1B model's products at 512 tokens, with the costs of 16-bit integers.
std::vector<cpu::ProductWork> products_of_a_layer() {
  std::vector<cpu::ProductWork> products;
  for (const std::int64_t columns : {2048, 512, 512, 2048, 8192, 8192, 2048})
    products.push_back({1, 512, columns, 32, 14, 24});
  return products;
}

/// Each core takes the next piece when it is free.
double time_of(const cpu::ProductWork& work, const std::vector<double>& speeds) {
  std::vector<double> ends(speeds.size());
  for (const cpu::Piece& piece : pieces_for(work, static_cast<int>(speeds.size()))) {
    const auto free = std::ranges::min_element(ends);
    *free += static_cast<double>(work.cost(piece.rows.size(), piece.columns.size())) /
             speeds[free - ends.begin()];
  }
  return std::ranges::max(ends);
}

/// The share of the cores' time that goes into multiplying, if every other one has `speed`.
double efficiency_of(int cores, double speed) {
  std::vector<double> speeds(cores, 1);
  for (int core = 0; core < cores; core += 2) speeds[core] = speed;
  double useful = 0, spent = 0;
  for (const cpu::ProductWork& work : products_of_a_layer()) {
    useful += static_cast<double>(work.rows * work.columns);
    spent += time_of(work, speeds) * std::reduce(speeds.begin(), speeds.end());
  }
  return useful / spent;
}

TEST(Division, PiecesCoverEachResultOnce) {
  for (const int shares : {1, 2, 3, 7, 16, 64}) {
    for (const cpu::ProductWork& work : {cpu::ProductWork{1, 130, 1030, 32, 14, 24},
                                         {3, 1500, 50, 16, 24, 24},
                                         {70, 5, 33, 16, 1, 1}}) {
      std::vector<int> counts(work.batch * work.rows * work.columns);
      for (const auto& [matrix, rows, columns] : pieces_for(work, shares)) {
        EXPECT_EQ(columns.begin % work.unit, 0);
        for (std::int64_t row = rows.begin; row < rows.end; ++row) {
          for (std::int64_t column = columns.begin; column < columns.end; ++column)
            ++counts.at((matrix * work.rows + row) * work.columns + column);
        }
      }
      EXPECT_EQ(std::ranges::count(counts, 1), counts.size()) << shares;
    }
  }
}

TEST(Division, KeepsManyCoresBusy) {
  EXPECT_GT(efficiency_of(2, 1), 0.9);
  EXPECT_GT(efficiency_of(16, 1), 0.8);
  EXPECT_GT(efficiency_of(64, 1), 0.7);
}

// With equal parts, the slow cores would leave three quarters of the efficiency.
TEST(Division, GivesFastCoresMore) {
  for (const int cores : {2, 16, 64})
    EXPECT_GT(efficiency_of(cores, 0.6), 0.85 * efficiency_of(cores, 1)) << cores;
}

class CountingKernel final : public cpu::Kernel {
 public:
  explicit CountingKernel(int shares) {
    divide_into(shares);
    reserve(sizeof(int));
  }
  void run(cpu::Share share) override { *cpu::scratch_at<int>(share, 0) += share.index + 1; }
};

TEST(Crew, RunsEveryShareOnceWithAnyHelpersAwakeOrAsleep) {
  for (const int threads : {1, 2, 16, 64}) {
    const cpu::ThreadLimit limit(threads);
    constexpr int most = 64, ints_of_a_share = 16;
    cpu::Crew crew(most);
    std::vector<int> scratch(most * ints_of_a_share);
    crew.assemble([&] {
      for (int shares = 1; shares <= most; ++shares) {
        CountingKernel kernel(shares);
        crew.run(kernel, reinterpret_cast<std::byte*>(scratch.data()));
        if (shares % 16 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    });
    for (int share = 0; share < most; ++share)
      EXPECT_EQ(scratch[share * ints_of_a_share], (share + 1) * (most - share)) << threads;
  }
}

}  // namespace
}  // namespace einloom::testing
#endif

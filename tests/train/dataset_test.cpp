#include <einloom/dataset.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "support/errors.h"

namespace einloom {
namespace {

using testing::fails_with;
using Values = std::vector<double>;

Array counting(std::int64_t count, DType dtype = DType::i32) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return Array::of(dtype, {count}, values);
}

Values order_of(const Dataset& data) { return data.batch(0, data.size())[0].values(); }

TEST(Dataset, KeepsBytesAndNarrowsLongIntegers) {
  const Dataset data({counting(5, DType::u8), counting(5, DType::i64), counting(5, DType::f16)});
  EXPECT_EQ(data.batch(3, 4),
            (std::vector{Array::of(DType::u8, {2}, {3, 4}), Array::of(DType::i32, {2}, {3, 4}),
                         Array::of(DType::f16, {2}, {3, 4})}));
}

TEST(Dataset, AShuffleIsAPermutationAtEverySize) {
  for (const std::int64_t size : {1, 2, 3, 63, 64, 65, 257, 1000}) {
    Values order = order_of(Dataset({counting(size)}).shuffled(size));
    EXPECT_TRUE(size < 10 || !std::ranges::is_sorted(order));
    std::ranges::sort(order);
    EXPECT_EQ(order, counting(size).values());
  }
}

TEST(Dataset, EveryOrderIsAboutAsLikely) {
  const Dataset data({counting(4)});
  std::map<Values, int> counts;
  for (int seed = 0; seed < 4800; ++seed) ++counts[order_of(data.shuffled(seed))];
  ASSERT_EQ(counts.size(), 24);
  double chi_square = 0;
  for (const auto& [order, count] : counts) chi_square += (count - 200) * (count - 200) / 200.0;
  EXPECT_LT(chi_square, 49.7);  // the 99.9th percentile for 23 degrees of freedom
}

TEST(Dataset, SlicesAndShufflesCompose) {
  const Dataset shuffled = Dataset({counting(20)}).slice(4, 18).shuffled(7);
  const Values order = order_of(shuffled);
  EXPECT_EQ(order, order_of(Dataset({counting(20)}).slice(4, 18).shuffled(7)));
  EXPECT_EQ(std::ranges::min(order), 4);
  EXPECT_EQ(std::ranges::max(order), 17);
  EXPECT_EQ(order_of(shuffled.slice(2, 5)), Values(order.begin() + 2, order.begin() + 5));
}

TEST(Dataset, WindowsOverlapAndAreLabelledWithTheNextElement) {
  const Dataset windows = Dataset::windows(counting(6, DType::u8), 3);
  EXPECT_EQ(windows.size(), 3);
  EXPECT_EQ(windows.batch(1, 2), (std::vector{Array::of(DType::u8, {2, 3}, {1, 2, 3, 2, 3, 4}),
                                              Array::of(DType::u8, {2, 3}, {2, 3, 4, 3, 4, 5})}));
  EXPECT_EQ(order_of(Dataset::windows(counting(7), 3, 3)), (Values{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(Dataset::windows(counting(6), 3, 3).size(), 1);
  EXPECT_EQ(Dataset::windows(counting(12).reshaped({6, 2}), 2).batch(3, 1)[1],
            Array::of(DType::i32, {1, 2, 2}, {8, 9, 10, 11}));
}

TEST(Dataset, MistakesAreNamed) {
  const Dataset data({counting(5)});
  EXPECT_TRUE(
      fails_with([] { Dataset({counting(5), counting(4)}); }, {"array 0 has 5", "array 1 has 4"}));
  EXPECT_TRUE(fails_with([] { Dataset(std::vector<Array>{}); }, {"at least one array"}));
  EXPECT_TRUE(fails_with([] { Dataset({Array(DType::f32, {})}); }, {"array 0 is a scalar"}));
  EXPECT_TRUE(fails_with([] { Dataset({Array::of(DType::i64, {1}, {1e10})}); },
                         {"array 0", "does not fit i32"}));
  EXPECT_TRUE(fails_with([] { Dataset::windows(counting(3), 3); }, {"3 elements, too few"}));
  EXPECT_TRUE(fails_with([] { Dataset::windows(counting(3), 1, 0); }, {"stride 0"}));
  EXPECT_TRUE(fails_with([&] { data.slice(2, 6); }, {"2 to 6", "5 examples"}));
  EXPECT_TRUE(fails_with([&] { data.batch(5, 1); }, {"from 5 among 5"}));
  EXPECT_TRUE(fails_with([&] { data.shuffled(1, {.shard = 0}); }, {"shard is 0"}));
}

}  // namespace
}  // namespace einloom

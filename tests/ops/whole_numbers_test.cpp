// No public function takes a floating-point number as an axis, a size or a count.
#include <einloom/einloom.h>
#include <gtest/gtest.h>

namespace einloom {
namespace {

// Each call compiles with an integer for n, and with no floating-point number.
#define EXPECT_ONLY_INTEGERS(...)                                               \
  {                                                                             \
    const auto call = [](auto n) -> decltype(void(__VA_ARGS__)) {};             \
    using Callable = decltype(call);                                            \
    EXPECT_TRUE((std::is_invocable_v<Callable, int>)) << #__VA_ARGS__;          \
    EXPECT_TRUE((std::is_invocable_v<Callable, std::int64_t>)) << #__VA_ARGS__; \
    EXPECT_FALSE((std::is_invocable_v<Callable, double>)) << #__VA_ARGS__;      \
    EXPECT_FALSE((std::is_invocable_v<Callable, float>)) << #__VA_ARGS__;       \
  }

TEST(WholeNumbers, AreAllThatAxesSizesAndCountsTake) {
  [[maybe_unused]] const Tensor x;
  EXPECT_ONLY_INTEGERS(max(x, n));
  EXPECT_ONLY_INTEGERS(min(x, n));
  EXPECT_ONLY_INTEGERS(sum(x, n));
  EXPECT_ONLY_INTEGERS(mean(x, n));
  EXPECT_ONLY_INTEGERS(softmax(x, n));
  EXPECT_ONLY_INTEGERS(argmax(x, n));
  EXPECT_ONLY_INTEGERS(x.size(n));
  EXPECT_ONLY_INTEGERS(x[n]);
  EXPECT_ONLY_INTEGERS(cat({x, x}, n));
  EXPECT_ONLY_INTEGERS(roll(x, n, 0));
  EXPECT_ONLY_INTEGERS(take(x, x, n));
  EXPECT_ONLY_INTEGERS(sort(x, n));
  EXPECT_ONLY_INTEGERS(top_k(x, n));
  EXPECT_ONLY_INTEGERS(group_norm(x, n));
  EXPECT_ONLY_INTEGERS(axis("h", n));
  EXPECT_ONLY_INTEGERS(shift(n));
  EXPECT_ONLY_INTEGERS(warm_up(1, n));
  EXPECT_ONLY_INTEGERS(std::declval<Trace>().arange(n));
  EXPECT_ONLY_INTEGERS(std::declval<Trace>().arange(0, 10, n));
  EXPECT_ONLY_INTEGERS(std::declval<Dataset>().slice(0, n));
  EXPECT_ONLY_INTEGERS(Dataset::windows(Array(), n));
  EXPECT_ONLY_INTEGERS(std::declval<Trainer>().accumulate(n));
  EXPECT_ONLY_INTEGERS(FitOptions{.epochs = n});
  EXPECT_ONLY_INTEGERS(FitOptions{.physical_batch = n});
  EXPECT_ONLY_INTEGERS(Slice{.stop = n});
  EXPECT_ONLY_INTEGERS(ConvolutionOptions{.stride = n});
}

}  // namespace
}  // namespace einloom

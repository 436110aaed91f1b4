// The notation on axes of length zero, which einx refuses.
#include <einloom/einloom.h>

#include "ops/builder.h"
#include "support/devices.h"
#include "support/errors.h"

namespace einloom::testing {
namespace {

using EmptyAxes = DeviceTest;
ON_EVERY_DEVICE(EmptyAxes);

TEST_P(EmptyAxes, PassThroughEachFamily) {
  const auto model = [](Trace& t, Tensor x) {
    const Tensor heads = id("t (h d) -> h t d", x, axis("h", 2));
    const auto convolved = [](Tensor image) { return convolution(image, image); };
    return Outputs{heads,
                   id("h t d -> (t h) d", heads),
                   add("t c, c -> c t", x, t.full({6}, 1)),
                   dot("h t [d], h s [d] -> t h s", heads, t.full({2, 5, 3}, 1)),
                   rms_norm("t [c]", x),
                   softmax("[t] c", x),
                   argmax("t [c]", x),
                   get_at("[v] c, t -> t c", t.full({9, 4}, 1), t.full({0}, 0, DType::i32)),
                   vmap("t [a b c] -> t [1 1 1]", convolved, reshape(x, {0, 1, 2, 3}))};
  };
  const std::vector<Array> results = Program(model, device())(Array(DType::f32, {0, 6}));
  const std::vector<Shape> shapes = {{2, 0, 3}, {0, 3}, {6, 0}, {0, 2, 5},   {0, 6},
                                     {0, 6},    {0, 1}, {0, 4}, {0, 1, 1, 1}};
  ASSERT_EQ(results.size(), shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) EXPECT_EQ(results[i].shape(), shapes[i]) << i;
}

TEST_P(EmptyAxes, AddNothing) {
  const auto model = [](Trace& t, Tensor none, Tensor some) {
    const Tensor weight = t.weight("w", {3, 2}, init::ones);
    const Tensor loss = sum(dot("t [c], d [c] -> t d", none, weight)) + sum(weight);
    return Outputs{sum("[t] c", none),
                   prod("([t] k) c -> (k c)", none, axis("k", 2)),
                   dot("[t] a, [t] b -> a b", none, none),
                   id("t c, s c -> (t + s) c", none, some),
                   id<2>("(t + s) c -> t c, s c", some, axis("t", 0))[1],
                   gradients(loss, {weight})[0]};
  };
  const Array some({1, 2}, {3, 4});
  EXPECT_EQ(Program(model, device())(Array(DType::f32, {0, 2}), some),
            (std::vector{Array({2}, {0, 0}), Array({4}, {1, 1, 1, 1}), Array({2, 2}, {0, 0, 0, 0}),
                         some, some, Array({3, 2}, {1, 1, 1, 1, 1, 1})}));
}

TEST(EmptyAxesErrors, SayWhatHasNoAnswer) {
  Trace t = std::make_shared<Builder>()->trace();
  const Tensor none = t.full({0, 6}, 0);
  EXPECT_TRUE(
      fails_with([&] { max("[t] c", none); }, {"an empty axis of f32[0 6] has no extreme"}));
  EXPECT_TRUE(fails_with([&] { id("(a b) c -> b a c", none, axis("a", 0)); }, {"size of axis b"}));
  EXPECT_TRUE(fails_with([&] { add("t c, t c", none, t.full({2, 6}, 0)); }, {"axis t is 0"}));
  EXPECT_TRUE(fails_with([&] { id("t c -> t c 0", none); }, {"must be positive"}));
}

}  // namespace
}  // namespace einloom::testing

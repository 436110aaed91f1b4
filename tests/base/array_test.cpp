#include <einloom/array.h>

#include <cmath>

#include "base/dtype.h"
#include "base/shape.h"
#include "support/errors.h"

namespace einloom::testing {
namespace {

using Values = std::vector<double>;

TEST(Array, HoldsValuesOfEveryType) {
  for (DType dtype : {DType::f32, DType::f16, DType::bf16, DType::i32, DType::u8, DType::i64}) {
    EXPECT_EQ(Array::of(dtype, {3}, {0, 7, 200}).values(), (Values{0, 7, 200})) << name_of(dtype);
  }
  EXPECT_EQ(Array::of(DType::boolean, {3}, {0, -2, NAN}).values(), (Values{0, 1, 1}));
}

TEST(Array, EmptyBracesAreTheShapeOfAScalar) { EXPECT_EQ(Array({}, {3}).item(), 3); }

TEST(Array, FloatsTruncateAndSaturateAsIntegers) {
  EXPECT_EQ(Array({4}, {-1.9F, 3e10F, -INFINITY, NAN}).as(DType::i32).values(),
            (Values{-1, 2147483647, -2147483648.0, 0}));
}

TEST(Array, HalfPrecisionRoundsTiesToEven) {
  EXPECT_EQ(convert(2049, DType::f16), 2048);
  EXPECT_EQ(convert(2051, DType::f16), 2052);
  EXPECT_EQ(convert(257, DType::bf16), 256);
  EXPECT_EQ(convert(70000, DType::f16), INFINITY);
}

TEST(Array, NamesItsMistakes) {
  EXPECT_TRUE(fails_with([] { Array({2, 2}, {1, 2, 3}); }, {"[2 2]", "4 values, not 3"}));
  EXPECT_TRUE(fails_with([] { Array({1}, {1}).data<std::int32_t>(); }, {"f32[1], not i32"}));
  EXPECT_TRUE(fails_with([] { Array({2}, {1, 2}).item(); }, {"f32[2] is not one element"}));
  EXPECT_TRUE(fails_with([] { Array::of(DType::i64, {2}, {1, 5e9}).as(DType::i32); },
                         {"element 1", "5000000000", "does not fit i32"}));
  EXPECT_TRUE(fails_with([] { Array::of(DType::f32, {1}, {1e39}); }, {"1e+39", "not fit f32"}));
}

TEST(Shape, ReshapeWorksOutOneSize) {
  EXPECT_EQ(resolve_reshape({4, 6}, {-1, 8}), (Shape{3, 8}));
  EXPECT_TRUE(fails_with([] { resolve_reshape({4, 6}, {-1, 5}); }, {"24 elements", "[-1 5]"}));
  EXPECT_TRUE(fails_with([] { resolve_reshape({4, 6}, {-1, -1}); }, {"only one size"}));
}

TEST(Shape, SizesPastTheLimitsAreRefusedBeforeAllocating) {
  const std::int64_t huge = std::int64_t{1} << 40;
  EXPECT_TRUE(fails_with([&] { Array(DType::f32, {huge, huge}); }, {"2^40 elements"}));
  EXPECT_TRUE(fails_with([&] { Array(DType::f32, {huge, 0, huge}); }, {"2^40 elements"}));
  EXPECT_TRUE(fails_with([] { Array(DType::f32, {2, -3}); }, {"negative"}));
  EXPECT_TRUE(fails_with([] { Array(DType::f32, Shape(65, 1)); }, {"limit of 64"}));
}

}  // namespace
}  // namespace einloom::testing

// The types of results, as docs/precision.md gives them.
#include <einloom/layers.h>
#include <gtest/gtest.h>

#include "base/dtype.h"
#include "support/graphs.h"

namespace einloom::testing {
namespace {

using In = const std::vector<Tensor>&;

/// The result's type when the first operand is f32, f16, bf16, i32 and bool in turn.
std::string types_of(Tensor (*function)(In), DType second = DType::f32) {
  std::string names;
  for (DType first : {DType::f32, DType::f16, DType::bf16, DType::i32, DType::boolean}) {
    const ir::Graph graph =
        traced([&](Trace&, In x) { return function(x); }, {{first, {2, 2}}, {second, {2, 2}}});
    names += (names.empty() ? "" : " ") + std::string(name_of(graph.type(graph.outputs[0]).dtype));
  }
  return names;
}

constexpr std::string_view kept = "f32 f16 bf16 i32 bool";
constexpr std::string_view numbers = "f32 f16 bf16 i32 i32";
constexpr std::string_view all_floats = "f32 f16 bf16 f32 f32";

TEST(Promotion, OfTwoTensors) {
  using Function = Tensor (*)(In);
  for (Function function : std::initializer_list<Function>{
           [](In x) { return x[0] * x[1]; }, [](In x) { return cat(x, 0); },
           [](In x) { return where(x[0], x[0], x[1]); }}) {
    EXPECT_EQ(types_of(function, DType::f32), "f32 f32 f32 f32 f32");
    EXPECT_EQ(types_of(function, DType::f16), "f32 f16 f32 f16 f16");
    EXPECT_EQ(types_of(function, DType::bf16), "f32 f32 bf16 bf16 bf16");
    EXPECT_EQ(types_of(function, DType::i32), numbers);
    EXPECT_EQ(types_of(function, DType::u8), numbers);
    EXPECT_EQ(types_of(function, DType::boolean), kept);
  }
}

TEST(Promotion, WithANumber) {
  EXPECT_EQ(types_of([](In x) { return x[0] * true; }), kept);
  EXPECT_EQ(types_of([](In x) { return x[0] * 2; }), numbers);
  EXPECT_EQ(types_of([](In x) { return x[0] * 2.0; }), all_floats);
  EXPECT_EQ(types_of([](In x) { return clamp(x[0], 0, 0.5); }), all_floats);
}

TEST(ResultTypes, OfFunctions) {
  EXPECT_EQ(types_of([](In x) { return abs(x[0]); }), kept);
  EXPECT_EQ(types_of([](In x) { return floor_divide(x[0], 2); }), numbers);
  EXPECT_EQ(types_of([](In x) { return x[0] / 2; }), all_floats);
  EXPECT_EQ(types_of([](In x) { return pow(x[0], 2); }), all_floats);
  EXPECT_EQ(types_of([](In x) { return relu(x[0]); }), all_floats);
  EXPECT_EQ(types_of([](In x) { return softplus(x[0]); }), all_floats);
  EXPECT_EQ(types_of([](In x) { return x[0] < 1; }), "bool bool bool bool bool");
}

TEST(ResultTypes, OfReductions) {
  EXPECT_EQ(types_of([](In x) { return max(x[0]); }), kept);
  EXPECT_EQ(types_of([](In x) { return sort(x[0]).values; }), kept);
  EXPECT_EQ(types_of([](In x) { return sum(x[0]); }), numbers);
  EXPECT_EQ(types_of([](In x) { return prod(x[0]); }), numbers);
  EXPECT_EQ(types_of([](In x) { return mean(x[0]); }), all_floats);
  EXPECT_EQ(types_of([](In x) { return stddev(x[0]); }), all_floats);
  EXPECT_EQ(types_of([](In x) { return softmax(x[0]); }), all_floats);
  EXPECT_EQ(types_of([](In x) { return argmin(x[0]); }), "i32 i32 i32 i32 i32");
}

TEST(ResultTypes, OfLayers) {
  EXPECT_EQ(types_of([](In x) { return dropout(x[0], 0.5); }), all_floats);
  EXPECT_EQ(types_of([](In x) { return layer_norm(x[0]); }), all_floats);
  EXPECT_EQ(types_of([](In x) { return linear(x[0], x[1]); }, DType::f16), "f32 f16 f32 f16 f16");
  EXPECT_EQ(types_of([](In x) { return scatter(x[0], x[1], 0.5, 0); }, DType::i32), kept);
  EXPECT_EQ(types_of([](In x) { return cross_entropy(x[0], x[1][0]); }, DType::i32),
            "f32 f32 f32 f32 f32");
}

TEST(ResultTypes, OfGradients) {
  const auto gradient = [](In x) { return gradients(sum(x[0] * x[1]), {x[1]})[0]; };
  EXPECT_EQ(types_of(gradient, DType::bf16), "bf16 bf16 bf16 bf16 bf16");
}

}  // namespace
}  // namespace einloom::testing

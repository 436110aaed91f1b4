#include "passes/simplify.h"

#include <einloom/layers.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "ir/text.h"
#include "ops/primitives.h"
#include "support/graphs.h"
#include "support/random_programs.h"

namespace einloom::testing {
namespace {

bool same_bits(const Values& a, const Values& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

TEST(Simplify, ChangesNoBitOfARandomProgram) {
  for (std::uint64_t seed : test_seeds(200)) {
    const ir::Graph graph = traced(random_program(seed));
    const ir::Graph simple = simplify(primitives_of(simplify(graph)));
    ir::verify(simple, "simplify");
    const std::vector<Values> inputs = first_values(graph);
    ASSERT_TRUE(std::ranges::equal(reference::evaluate(primitives_of(graph), inputs),
                                   reference::evaluate(simple, inputs), same_bits))
        << "EINLOOM_TEST_SEEDS=" << seed << ":" << seed + 1 << "\n"
        << ir::to_text(graph) << "\nbecame\n"
        << ir::to_text(simple);
  }
}

/// The names of the nodes that are left of a function of f32[2 3], apart from its input.
std::string left_of(Tensor (*function)(Tensor)) {
  const ir::Graph graph =
      simplify(traced([&](Trace&, Tensor x) { return function(x); }, {{DType::f32, {2, 3}}}));
  std::string names;
  for (const ir::Node& node : graph.nodes) {
    if (node.op != ir::Op::input) names += (names.empty() ? "" : " ") + std::string(name_of(node));
  }
  return names;
}

TEST(Simplify, DividesNumbersOnlyWhereEveryDeviceWouldAgree) {
  EXPECT_EQ(left_of([](Tensor x) { return x * (full_like(x, 1) / 3); }), "literal multiply");
  EXPECT_EQ(left_of([](Tensor x) { return x * (full_like(x, 0.1) / 3); }),
            "literal literal divide expand multiply");
}

TEST(Simplify, MergesEqualNodesAndDropsUnusedOnes) {
  EXPECT_EQ(left_of([](Tensor x) { return exp(x) + exp(x); }), "exp add");
  EXPECT_EQ(left_of([](Tensor x) { return softmax(x) + softmax(x); }), "softmax add");
  EXPECT_EQ(left_of([](Tensor x) { return split(x, {1, 2}, 1)[1]; }), "slice");
  EXPECT_EQ(left_of([](Tensor x) { return detach(x) * 1 / 1; }), "");
}

TEST(Simplify, CollapsesMovement) {
  EXPECT_EQ(left_of([](Tensor x) { return permute(permute(x, {1, 0}), {1, 0}); }), "");
  EXPECT_EQ(left_of([](Tensor x) { return reshape(reshape(x, {6}), {3, 2}); }), "reshape");
  EXPECT_EQ(left_of([](Tensor x) { return permute(reshape(x, {1, 6}), {1, 0}); }), "reshape");
  EXPECT_EQ(left_of([](Tensor x) { return exp(expand(x, {9, 2, 3})); }), "reshape exp expand");
}

TEST(Simplify, KeepsWhatNaNAndSignedZeroNeed) {
  EXPECT_EQ(left_of([](Tensor x) { return x * 0; }), "literal multiply");
  EXPECT_EQ(left_of([](Tensor x) { return x + 0; }), "literal add");
  EXPECT_EQ(left_of([](Tensor x) { return x.as(DType::f16).as(DType::f32); }), "cast cast");
  EXPECT_EQ(left_of([](Tensor x) { return pad(x, {{1, 0}}, 0.0) + pad(x, {{1, 0}}, -0.0); }),
            "pad pad add");
}

TEST(Simplify, LeavesNoNodeThatReadsNoElements) {
  EXPECT_EQ(left_of([](Tensor x) { return sum(exp(x[Slice{0, 0}]), 0); }), "literal");
  EXPECT_EQ(left_of([](Tensor x) { return cat({x[Slice{0, 0}], x}, 0); }), "");
}

}  // namespace
}  // namespace einloom::testing

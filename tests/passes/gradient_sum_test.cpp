// The cost of a loop's backward pass. tests/ops/sequence_cases.cpp checks its values.
#include <einloom/layers.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "passes/simplify.h"
#include "support/graphs.h"

namespace einloom::testing {
namespace {

using ReadStep = Tensor (*)(const Tensor& x, int t);

/// The elements that the nodes write, for a loop over `x[2 steps 6]` and its gradient.
double elements_written(ReadStep read, int steps) {
  const auto slope = [&](Trace& trace, Tensor x) {
    Tensor state = trace.full({}, 0);
    for (int t = 0; t + 2 < steps; ++t) state = sin(state + sum(sin(read(x, t))));
    return gradients(state, {x});
  };
  double elements = 0;
  for (const ir::Node& node : simplify(traced(slope, {{DType::f32, {2, steps, 6}}})).nodes) {
    if (!only_rearranges(node.op)) elements += static_cast<double>(node.type().elements());
  }
  return elements;
}

TEST(GradientSum, ALoopOverSlicesIsLinearInItsLength) {
  const ReadStep reads[] = {
      [](const Tensor& x, int t) { return x[{Slice{}, t}]; },
      [](const Tensor& x, int t) { return x[{Slice{}, t}] * x[{Slice{}, -1 - t}]; },
      [](const Tensor& x, int t) { return x[{Slice{}, Slice{t, t + 3}}]; },
      [](const Tensor& x, int t) {
        return x[{Slice{}, t, Slice{0, 3}}] * x[{Slice{}, t, Slice{3}}];
      },
      [](const Tensor& x, int t) { return permute(x, {1, 0, 2})[t]; },
  };
  for (const ReadStep& read : reads)
    EXPECT_LT(elements_written(read, 512), 4.2 * elements_written(read, 128)) << &read - reads;
}

TEST(GradientSum, TheStepsOfAnLstmShareTheProductsForTheirWeight) {
  const auto slope = [](Trace& t, Tensor x) {
    const Tensor weight = t.weight("w", {128, 32}, init::glorot);
    return gradients(sum(lstm(x, {detach(weight), weight}).outputs), {weight});
  };
  const ir::Graph graph = simplify(traced(slope, {{DType::f32, {4, 200, 32}}}));
  const auto gives_the_gradient = [](const ir::Node& node) {
    return node.op == ir::Op::matmul && node.type().shape == Shape{128, 32};
  };
  EXPECT_EQ(std::ranges::count_if(graph.nodes, gives_the_gradient), 8 + 2);
}

}  // namespace
}  // namespace einloom::testing

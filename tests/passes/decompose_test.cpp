#include "passes/decompose.h"

#include <einloom/layers.h>
#include <gtest/gtest.h>

#include "support/graphs.h"

namespace einloom::testing {
namespace {

using Ops = std::vector<ir::Op>;

/// The composites that are left for a target that takes all but `declined`.
Ops composites_left(const Shape& shape, ir::Op declined) {
  const ir::Graph graph = decompose(
      traced([](Trace&, Tensor x) { return softmax(rms_norm(x)); }, {{DType::f32, shape}}),
      [&](const ir::Graph&, const ir::Node& node) { return node.op != declined; });
  ir::verify(graph, "decompose");
  Ops ops;
  for (const ir::Node& node : graph.nodes) {
    if (ir::is_composite(node.op)) ops.push_back(node.op);
  }
  return ops;
}

TEST(Decompose, KeepsWhatTheTargetAccepts) {
  EXPECT_EQ(composites_left({2, 3}, ir::Op::rope), (Ops{ir::Op::rms_norm, ir::Op::softmax}));
  EXPECT_EQ(composites_left({2, 3}, ir::Op::softmax), Ops{ir::Op::rms_norm});
}

TEST(Decompose, LeavesNoCompositeWithAnEmptyInput) {
  EXPECT_EQ(composites_left({0, 3}, ir::Op::rope), Ops());
}

}  // namespace
}  // namespace einloom::testing

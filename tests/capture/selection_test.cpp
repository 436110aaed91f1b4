// Choosing graphs, layers and ops.
#include "capture/selection.h"

#include <gtest/gtest.h>

namespace einloom::testing {
namespace {

using namespace capture;

TEST(Selection, TakesTheLayerFromTheOutermostNumberedGroup) {
  EXPECT_EQ(layer_of({.groups = {"layer 12"}}), 12);
  EXPECT_EQ(layer_of({.groups = {"model", "block.3", "expert 5"}}), 3);
  EXPECT_EQ(layer_of({.groups = {"", "backward"}}), std::nullopt);
}

TEST(Selection, NamesThePartsThatMatchNothing) {
  const GraphRecord graph{
      .tensors = {{.op = "GLU", .function = "SWIGLU", .groups = {"layer 1"}},
                  {.op = "ROPE", .groups = {"layer 5"}},
                  {.op = "ADD", .groups = {"layer 2"}}},
      .nodes = {{.tensor = 0}, {.tensor = 1}, {.tensor = 2, .state = NodeState::left_out}}};
  const auto complaint = [&](const Selection& selection) {
    Matches matches(selection);
    matches.add(graph);
    return matches.complaint();
  };
  EXPECT_EQ(complaint({{{0, 2}}, {"GLU", "SWIGLU"}}), "");
  EXPECT_EQ(complaint({{{1, 1}, {2, 4}, {6}}}), "--layers 2-4,6- matches no node.");
  EXPECT_EQ(complaint({{{0, 2}}, {"GLU", "ROPE", "ADD"}}), "--ops ROPE,ADD matches no node.");
  EXPECT_EQ(complaint({{{1, 1}}, {"ROPE"}}), "--layers 1 --ops ROPE matches no node.");
}

}  // namespace
}  // namespace einloom::testing

// Origins, the text form and the verifier.
#include <einloom/error.h>
#include <einloom/layers.h>
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <set>

#include "ir/text.h"
#include "ops/builder.h"
#include "passes/simplify.h"
#include "support/graphs.h"

namespace einloom::testing {
namespace {

constexpr int model_line = __LINE__;
Outputs model(Trace& t, Tensor x) {
  Tensor y = exp(x);
  {
    const Group block = t.group("block", 3);
    y = y * 2;
    const Group inner = t.group("norm");
    y = layer_norm(y);
  }
  Tensor loss = sum(y);
  return {loss, gradients(loss, {x})[0]};
}

/// The call, the line within `model`, the groups and the phase of each node that has inputs.
std::set<std::string> origins_of(const ir::Graph& graph) {
  std::set<std::string> origins;
  for (const ir::Node& node : graph.nodes) {
    if (node.inputs.empty()) continue;
    Origin origin = *node.origin;
    EXPECT_TRUE(origin.site.file.ends_with("tests/ir/graph_test.cpp")) << origin.site.file;
    EXPECT_NE(origin.site.function.find("model("), std::string::npos) << origin.site.function;
    origin.site.line -= model_line;
    origins.insert(origin.call + " " + to_text(origin));
  }
  return origins;
}

TEST(Origins, NameTheUsersCallForwardAndBackwardThroughEveryPass) {
  const std::set<std::string> expected = {"exp graph_test.cpp:2",
                                          "exp graph_test.cpp:2 (backward)",
                                          "multiply graph_test.cpp:5 (block.3)",
                                          "multiply graph_test.cpp:5 (block.3, backward)",
                                          "layer_norm graph_test.cpp:7 (block.3.norm)",
                                          "layer_norm graph_test.cpp:7 (block.3.norm, backward)",
                                          "sum graph_test.cpp:9",
                                          "sum graph_test.cpp:9 (backward)"};
  const ir::Graph graph = traced(model, {{DType::f32, {2, 3}}});
  EXPECT_EQ(origins_of(graph), expected);
  EXPECT_EQ(origins_of(primitives_of(graph)), expected);
  std::set<std::string> simplified = origins_of(simplify(primitives_of(graph)));
  simplified.insert("sum graph_test.cpp:9 (backward)");  // which has become a literal
  EXPECT_EQ(simplified, expected);
}

TEST(Origins, OfMergedNodesAreThoseOfTheFirst) {
  const ir::Graph graph = simplify(traced([](Trace& t) {
    Tensor x = t.state("x", {2});
    Tensor first = exp(x);
    const Group group = t.group("later");
    return Outputs{exp(x), first};
  }));
  EXPECT_EQ(graph.outputs[0], graph.outputs[1]);
  EXPECT_TRUE(graph.producer(graph.outputs[0]).origin->groups.empty());
}

constexpr int counter_line = __LINE__;
Tensor counter(Trace& t, Tensor x) {
  const Group group = t.group("head");
  Tensor total = t.state("total", {1, 3});
  Tensor y = sum(x.as(DType::f32), 0, {.keepdims = true});
  t.update(total, total + y);
  return rms_norm(y[{Slice{}, Slice{1}}]);
}

ir::Graph counter_graph() { return traced(counter, {{DType::f16, {2, 3}}}); }

TEST(Text, ShowsNodesAndWhereTheirOriginChanges) {
  const auto at = [](std::string_view node, int line) {
    return fmt::format("{:<64} # graph_test.cpp:{} (head)\n", node, counter_line + line);
  };
  EXPECT_EQ(ir::to_text(counter_graph()),
            "%0 = input argument \"0\" : f16[2 3]\n" +
                at("%1 = input state \"head.total\" : f32[1 3]", 3) +
                at("%2 = cast %0 : f32[2 3]", 4) + "%3 = sum %2 axes=[0] : f32[1 3]\n" +
                at("%4 = add %1 %3 : f32[1 3]", 5) +
                at("%5 = slice %3 start=[0 1] step=[1 1] : f32[1 2]", 6) +
                "%6 = rms_norm %5 epsilon=1e-05 : f32[1 2]\n"
                "output %6\n"
                "update \"head.total\" = %4\n");
}

TEST(Text, ShowsAttributesAndSeveralResults) {
  Trace t = std::make_shared<Builder>()->trace();
  Tensor x = t.weight("two\nlines", {1, 2, 4, 4}, init::zeros);
  gradients(sum(attention(rope(x, {.interleaved = true}), x, x, {.causal = true})), {x});
  max_pool(pad(x, {{1, 0}}, -2), {2, 3}, {.padding = 1});
  for (const char* part : {"input weight \"two\\nlines\"", "base=10000 dimensions=4 interleaved",
                           "scale=0.5 causal : f32[1 2 4 4] f32[1 4 2]",
                           "attention_gradient %5 %5.1", "start=[0 0 0 1] step=[1 1 1 1] fill=-2",
                           "kernel=[2 3] stride=[2 3] padding=[1 1] dilation=[1 1] groups=1"}) {
    EXPECT_NE(t.text().find(part), std::string::npos) << part << " is not in\n" << t.text();
  }
}

/// What `verify` says after `damage`, from the name of the pass on.
std::string complaint(void (*damage)(ir::Graph&)) {
  ir::Graph graph = counter_graph();
  damage(graph);
  try {
    ir::verify(graph, "damage");
  } catch (const InternalError& error) {
    const std::string message = error.what();
    return message.substr(message.find("after "));
  }
  return "";
}

TEST(Verify, NamesThePassTheNodeAndTheFault) {
  EXPECT_EQ(complaint([](ir::Graph&) {}), "");
  EXPECT_EQ(complaint([](ir::Graph& g) { g.nodes[3].inputs[0].node = 3; }),
            "after damage, node 3: input out of order");
  EXPECT_EQ(complaint([](ir::Graph& g) { g.nodes[3].inputs[0].result = 1; }),
            "after damage, node 3: input out of order");
  EXPECT_EQ(complaint([](ir::Graph& g) { g.nodes[6].results[0].shape = {2}; }),
            "after damage, node 6: stale type");
  EXPECT_EQ(complaint([](ir::Graph& g) { g.nodes[4].inputs[0].node = 2; }),
            "after damage, node 4: types differ\n  inputs: f32[2 3], f32[1 3]");
  EXPECT_EQ(complaint([](ir::Graph& g) { g.outputs[0].node = 7; }),
            "after damage, node 7: no such output");
  EXPECT_EQ(complaint([](ir::Graph& g) { g.updates[0].value.node = 2; }),
            "after damage, node 2: updates no input of its type");
  EXPECT_EQ(complaint([](ir::Graph& g) { g.updates[0].input = 2; }),
            "after damage, node 4: updates no input of its type");
  EXPECT_EQ(complaint([](ir::Graph& g) { g.inputs.pop_back(); }),
            "after damage, node 1: no such input");
}

}  // namespace
}  // namespace einloom::testing

#include "passes/decompose.h"

#include <algorithm>

#include "ops/composites.h"

namespace einloom {
namespace {

std::vector<bool> declined_nodes(const ir::Graph& graph, const Accepts& accepts) {
  const auto is_empty = [&](ir::Value value) { return graph.type(value).elements() == 0; };
  std::vector<bool> declined;
  declined.reserve(graph.nodes.size());
  for (const ir::Node& node : graph.nodes) {
    declined.push_back(ir::is_composite(node.op) &&
                       (std::ranges::any_of(node.inputs, is_empty) || !accepts(graph, node)));
  }
  return declined;
}

ir::Graph inline_bodies(const ir::Graph& graph, const std::vector<bool>& declined) {
  const auto builder = std::make_shared<Builder>();
  std::vector<std::vector<Tensor>> results(graph.nodes.size());
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const ir::Node& node = graph.nodes[id];
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (ir::Value input : node.inputs) inputs.push_back(results[input.node][input.result]);
    const OriginScope scope(*builder, node.origin);
    results[id] = declined[id] ? composite_body(node, inputs)
                               : builder->add_all(node.op, inputs, node.attributes);
  }
  ir::Graph result = builder->finish({});
  result.adopt_interface(
      graph, [&](ir::Value old) { return builder->value(results[old.node][old.result]); });
  return result;
}

}  // namespace

ir::Graph decompose(ir::Graph graph, const Accepts& accepts) {
  while (true) {
    const std::vector<bool> declined = declined_nodes(graph, accepts);
    if (std::find(declined.begin(), declined.end(), true) == declined.end()) return graph;
    graph = inline_bodies(graph, declined);
  }
}

}  // namespace einloom

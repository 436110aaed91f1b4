// Finding the ops that keep a parameter from being trained.
#include <algorithm>

#include "base/dtype.h"
#include "lift/lifted_node.h"

namespace einloom::lift {
namespace {

bool passes_gradient(const ir::Node& node) {
  return is_float(node.type().dtype) && node.op != ir::Op::detach &&
         (node.op != ir::Op::scalar || ir::info(node.get<ir::Scalar>()).jumps != ir::Jumps::only);
}

/// For each node, whether a gradient flows to it from one of `roots`.
std::vector<bool> differentiated_by(const ir::Graph& graph, std::span<const ir::Value> roots) {
  std::vector<bool> reached(graph.nodes.size());
  for (const ir::Value root : roots) reached[root.node] = true;
  for (auto id = std::ssize(graph.nodes) - 1; id >= 0; --id) {
    if (!reached[id] || !passes_gradient(graph.nodes[id])) continue;
    for (const ir::Value input : graph.nodes[id].inputs) reached[input.node] = true;
  }
  return reached;
}

}  // namespace

std::vector<const LiftedNode*> nodes_that_cut_off(std::span<const Tensor> parameters,
                                                  std::span<const LiftedNode> nodes,
                                                  std::span<const Tensor> results) {
  if (parameters.empty()) return {};
  const Builder& builder = Builder::of(parameters[0]);
  const ir::Graph& graph = builder.graph();
  const auto id_of = [&](const Tensor& tensor) { return builder.value(tensor).node; };
  std::vector<ir::Value> roots;
  for (const Tensor& result : results) roots.push_back(builder.value(result));

  // The nodes whose gradient would train a parameter that gets none.
  const std::vector<bool> differentiated = differentiated_by(graph, roots);
  std::vector<bool> starved(graph.nodes.size());
  for (const Tensor& parameter : parameters) {
    starved[id_of(parameter)] = is_float(parameter.dtype()) && !differentiated[id_of(parameter)];
  }
  const auto is_starved = [&](ir::Value value) -> bool { return starved[value.node]; };
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const ir::Node& node = graph.nodes[id];
    if (passes_gradient(node) && std::ranges::any_of(node.inputs, is_starved)) starved[id] = true;
  }

  const std::vector<bool> needed = needed_by(graph, roots);
  // A source may be unneeded, as an adapted weight is where a product takes its parts.
  const auto holds_starved = [&](const Tensor& x) {
    return x.defined() && starved[id_of(x)] && needed[id_of(x)];
  };
  std::vector<const LiftedNode*> cutting;
  for (const LiftedNode& lifted : nodes) {
    if (needed[id_of(lifted.result)] && !holds_starved(lifted.result) &&
        std::ranges::any_of(lifted.sources, holds_starved)) {
      cutting.push_back(&lifted);
    }
  }
  return cutting;
}

}  // namespace einloom::lift

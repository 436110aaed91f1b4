#include "inspect/page/flow.h"

#include <algorithm>

namespace einloom::inspect::page {

using capture::none;

std::vector<int> find_producers(const capture::GraphRecord& graph) {
  std::vector<int> nodes(graph.tensors.size(), none);
  for (int node = std::ssize(graph.nodes) - 1; node >= 0; --node)
    nodes[graph.nodes[node].tensor] = node;
  std::vector<int> producers = nodes;
  for (std::size_t tensor = 0; tensor < nodes.size(); ++tensor) {
    const int original = graph.tensors[tensor].copy_of;
    if (nodes[tensor] == none && original != none) producers[tensor] = nodes[original];
  }
  return producers;
}

Dependencies find_dependencies(const capture::GraphRecord& graph) {
  const std::vector<int> producers = find_producers(graph);
  std::vector<int> writers(graph.tensors.size(), none);
  Dependencies dependencies(graph.nodes.size());
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    const capture::TensorRecord& tensor = graph.tensors[graph.nodes[node].tensor];
    std::vector<int>& earlier = dependencies[node];
    for (const int source : tensor.sources) {
      if (source == none) continue;
      for (const int other : {producers[source], writers[source]}) {
        if (other != none && other < node && std::ranges::count(earlier, other) == 0)
          earlier.push_back(other);
      }
    }
    if (tensor.view_source != none && !computes_nothing(tensor)) writers[tensor.view_source] = node;
  }
  return dependencies;
}

}  // namespace einloom::inspect::page

#include "inspect/diff/ancestry.h"

#include <numeric>

namespace einloom::inspect {

using capture::none;

bool is_weight(const capture::GraphRecord& graph, const capture::TensorRecord& tensor) {
  return tensor.buffer != none && graph.buffers[tensor.buffer].holds_weights;
}

bool only_rearranges(const capture::TensorRecord& tensor) {
  return computes_nothing(tensor) || tensor.op == "CONT" || tensor.op == "CPY" ||
         tensor.op == "DUP";
}

int original_of(const capture::GraphRecord& graph, int tensor) {
  const int original = graph.tensors[tensor].copy_of;
  return original == none ? tensor : original;
}

std::vector<int> find_roots(const capture::GraphRecord& graph) {
  std::vector<int> roots(graph.tensors.size());
  std::iota(roots.begin(), roots.end(), 0);
  for (const capture::NodeRecord& node : graph.nodes) {
    const capture::TensorRecord& tensor = graph.tensors[node.tensor];
    if (only_rearranges(tensor) && !tensor.sources.empty() && tensor.sources[0] != none) {
      roots[node.tensor] = roots[original_of(graph, tensor.sources[0])];
    }
  }
  for (int tensor = 0; tensor < std::ssize(roots); ++tensor) {
    roots[tensor] = roots[original_of(graph, tensor)];
  }
  return roots;
}

std::vector<bool> with_ancestors(const capture::GraphRecord& graph, std::vector<bool> marked,
                                 const std::vector<bool>& barriers) {
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!marked[node->tensor]) continue;
    for (const int source : graph.tensors[node->tensor].sources) {
      if (source == none) continue;
      const int original = original_of(graph, source);
      if (barriers.empty() || !barriers[original]) marked[original] = true;
    }
  }
  return marked;
}

}  // namespace einloom::inspect

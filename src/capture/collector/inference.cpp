#include "capture/collector/inference.h"

#include <string_view>
#include <unordered_map>

#include "capture/recorder/describe.h"

namespace einloom::capture {
namespace {

bool names_its_original(const TensorRecord& copy, const TensorRecord& original) {
  const std::string_view rest = std::string_view(copy.name).substr(copy.name.find('#') + 1);
  // ggml cuts names to 63 characters.
  return rest.starts_with(original.name + '#') || original.name.starts_with(rest);
}

}  // namespace

void infer_copies(GraphRecord& graph) {
  std::unordered_map<ValueId, std::vector<int>> producers;
  for (const NodeRecord& node : graph.nodes) {
    for (const int source : graph.tensors[node.tensor].sources) {
      if (source == none || !is_scheduler_copy(graph.tensors[source])) continue;
      TensorRecord& copy = graph.tensors[source];
      if (copy.copy_of != none) continue;
      for (const int candidate : producers[copy.initial]) {
        const TensorRecord& original = graph.tensors[candidate];
        if (original.ne == copy.ne && original.nb == copy.nb && names_its_original(copy, original))
          copy.copy_of = candidate;
      }
    }
    if (node.output != no_value) producers[node.output].push_back(node.tensor);
  }
}

}  // namespace einloom::capture

#include "capture/collector/inference.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "capture/recorder/describe.h"

namespace einloom::capture {
namespace {

constexpr std::string_view digits = "0123456789";

/// The layer's number in a name, or nothing.
std::string_view layer_in(std::string_view name) {
  name = name.substr(0, name.find(" ("));  // ggml appends " (view)" and the like
  if (name.starts_with("blk.")) return name.substr(4, name.find_first_not_of(digits, 4) - 4);
  const std::size_t last_letter = name.find_last_not_of(digits);
  if (last_letter == std::string_view::npos) return "";
  const std::string_view stem = name.substr(0, last_letter + 1);
  return stem.ends_with('-') || stem.ends_with("_l") ? name.substr(stem.size()) : "";
}

bool names_its_original(const TensorRecord& copy, const TensorRecord& original) {
  const std::string_view rest = std::string_view(copy.name).substr(copy.name.find('#') + 1);
  // ggml cuts names to 63 characters.
  return rest.starts_with(original.name + '#') || original.name.starts_with(rest);
}

}  // namespace

void infer_layers(GraphRecord& graph) {
  const auto has_groups = [](const TensorRecord& tensor) { return !tensor.groups.empty(); };
  if (std::ranges::any_of(graph.tensors, has_groups)) return;
  for (TensorRecord& tensor : graph.tensors) {
    const std::string_view layer = layer_in(tensor.name);
    if (!layer.empty()) tensor.groups = {"layer " + std::string(layer)};
  }
  // A program names a step's last node, so unnamed nodes belong with the next name.
  const auto first = std::ranges::find_if(
      graph.nodes, [&](const NodeRecord& node) { return has_groups(graph.tensors[node.tensor]); });
  std::vector<std::string> next;
  for (auto node = graph.nodes.end(); node != first;) {
    TensorRecord& tensor = graph.tensors[(--node)->tensor];
    if (has_groups(tensor)) next = tensor.groups;
    tensor.groups = next;
  }
}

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

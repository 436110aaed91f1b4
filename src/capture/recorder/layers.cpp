#include "capture/recorder/layers.h"

#include <algorithm>
#include <string_view>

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

}  // namespace

void infer_layers(GraphRecord& graph) {
  const auto has_groups = [](const TensorRecord& tensor) { return !tensor.groups.empty(); };
  if (std::ranges::any_of(graph.tensors, has_groups)) return;
  for (TensorRecord& tensor : graph.tensors) {
    const std::string_view layer = layer_in(tensor.name);
    if (!layer.empty()) tensor.groups = {"layer " + std::string(layer)};
  }
  const auto is_placed = [&](const NodeRecord& node) {
    return has_groups(graph.tensors[node.tensor]);
  };
  // ollama names only its weights.
  if (std::ranges::none_of(graph.nodes, is_placed)) {
    for (const NodeRecord& node : graph.nodes) {
      TensorRecord& tensor = graph.tensors[node.tensor];
      for (const int source : tensor.sources) {
        if (source != none && graph.tensors[source].name.starts_with("blk."))
          tensor.groups = graph.tensors[source].groups;
      }
    }
  }
  // A program names a step's last node, so unnamed nodes belong with the next name.
  const auto first = std::ranges::find_if(graph.nodes, is_placed);
  std::vector<std::string> next;
  for (auto node = graph.nodes.end(); node != first;) {
    TensorRecord& tensor = graph.tensors[(--node)->tensor];
    if (has_groups(tensor)) next = tensor.groups;
    tensor.groups = next;
  }
}

}  // namespace einloom::capture

#include "capture/selection.h"

#include <algorithm>
#include <charconv>

namespace einloom::capture {
namespace {

bool lies_in(const TensorRecord& node, Range layers) {
  const std::optional<std::int64_t> layer = layer_of(node);
  return layer && layers.contains(*layer);
}

bool has_op(const TensorRecord& node, const std::string& op) {
  return node.op == op || node.function == op;
}

std::string range_text(Range range) {
  std::string first = std::to_string(range.first);
  if (range.last == range.first) return first;
  return first + '-' + (range.last == Range().last ? "" : std::to_string(range.last));
}

}  // namespace

std::optional<std::int64_t> layer_of(const TensorRecord& tensor) {
  for (const std::string_view group : tensor.groups) {
    const std::string_view digits = group.substr(group.find_last_not_of("0123456789") + 1);
    std::int64_t layer = 0;
    if (std::from_chars(digits.begin(), digits.end(), layer).ec == std::errc()) return layer;
  }
  return std::nullopt;
}

bool Selection::contains(const TensorRecord& node) const {
  const auto is_its_layer = [&](Range range) { return lies_in(node, range); };
  const auto is_its_op = [&](const std::string& op) { return has_op(node, op); };
  return (layers.empty() || std::ranges::any_of(layers, is_its_layer)) &&
         (ops.empty() || std::ranges::any_of(ops, is_its_op));
}

std::string Selection::text() const {
  std::string words;
  for (const Range& range : layers)
    words.append(&range == layers.data() ? " --layers " : ",").append(range_text(range));
  for (const std::string& op : ops) words.append(&op == ops.data() ? " --ops " : ",").append(op);
  return words.erase(0, 1);
}

void Matches::add(const GraphRecord& graph) {
  for (const NodeRecord& node : graph.nodes) {
    const TensorRecord& tensor = graph.tensors[node.tensor];
    has_layers_ = has_layers_ || layer_of(tensor);
    if (node.state == NodeState::left_out || !selection_.contains(tensor)) continue;
    any_ = true;
    std::erase_if(unmatched_.layers, [&](Range range) { return lies_in(tensor, range); });
    std::erase_if(unmatched_.ops, [&](const std::string& op) { return has_op(tensor, op); });
  }
}

std::string Matches::complaint() const {
  if (unmatched_.is_everything()) return "";
  const bool needs_names = !selection_.layers.empty() && !has_layers_;
  return unmatched_.text() + " matches no node" +
         (needs_names ? ": none has a layer's number in its name or its groups." : ".");
}

}  // namespace einloom::capture

#include "inspect/page/timing.h"

namespace einloom::inspect::page {
namespace {

std::string kind_of(const capture::GraphRecord& graph, const capture::TensorRecord& node) {
  std::string kind = op_description(node) + type_text(node);
  for (const int source : node.sources) {
    if (source != capture::none) kind += type_text(graph.tensors[source]);
  }
  return kind;
}

}  // namespace

Stopwatch::Stopwatch(const capture::Reader& reader, const CheckOptions& options)
    : reader_(reader),
      options_(options),
      device_(options.device.empty() ? "ggml:CPU" : options.device),
      replayer_(options.replay_server, backend_name(device_), options.time_limit) {}

std::optional<double> Stopwatch::time_node(const capture::GraphRecord& graph, int node) {
  const capture::TensorRecord& tensor = graph.tensors[graph.nodes[node].tensor];
  if (computes_nothing(tensor) || element_count(tensor) == 0) return std::nullopt;
  try {
    load_operation(reader_, graph, graph.nodes[node]);  // which refuses what is unsafe to run
    const Excerpt excerpt = cut(reader_, graph, std::array{node});
    if (warm_.insert(kind_of(graph, tensor)).second) replayer_.run(excerpt, {});
    return replayer_.run(excerpt, {}).seconds;
  } catch (const Unfit&) {
    return std::nullopt;
  } catch (const Fault&) {
    return std::nullopt;
  }
}

Times Stopwatch::time(const capture::GraphRecord& graph, capture::Range nodes) {
  require_chosen_ggml(reader_, graph, options_);
  Times times(graph.nodes.size());
  for (int node = 0; node < std::ssize(times); ++node) {
    if (nodes.contains(node) && graph.nodes[node].state == capture::NodeState::finished)
      times[node] = time_node(graph, node);
  }
  return times;
}

}  // namespace einloom::inspect::page

#include "runtime/target.h"

#include <algorithm>

#include "passes/simplify.h"

namespace einloom::detail {
namespace {

/// Whether the result of `op` needs no memory of its own, on most devices.
bool is_free(ir::Op op) {
  using enum ir::Op;
  return op == input || op == literal || op == barrier || op == dequantize || only_rearranges(op);
}

}  // namespace

std::size_t Target::working_memory(const ir::Graph& graph) const {
  const auto count = static_cast<ir::NodeId>(graph.nodes.size());
  std::vector<ir::NodeId> last_use(count);
  for (ir::Value root : graph.roots()) last_use[root.node] = count;
  for (ir::NodeId id = count - 1; id >= 0; --id) {
    const ir::Node& node = graph.nodes[id];
    const ir::NodeId until = is_free(node.op) ? last_use[id] : id;
    for (ir::Value input : node.inputs)
      last_use[input.node] = std::max(last_use[input.node], until);
  }
  std::vector<std::size_t> freed(count + 1);
  std::size_t held = 0;
  std::size_t most = 0;
  for (ir::NodeId id = 0; id < count; ++id) {
    for (const Type& result : graph.nodes[id].results) {
      const std::size_t bytes = is_free(graph.nodes[id].op) ? 0 : result.bytes();
      held += bytes;
      freed[std::max(id, last_use[id])] += bytes;
    }
    most = std::max(most, held);
    held -= freed[id];
  }
  return most;
}

}  // namespace einloom::detail

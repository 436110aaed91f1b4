#include "ir/graph.h"

#include "base/error.h"
#include "ir/rules.h"

namespace einloom::ir {
namespace {

// A reference to a result's type stays valid while the graph grows.
static_assert(std::is_nothrow_move_constructible_v<Node>);

std::vector<Type> infer(const Graph& graph, Op op, std::span<const Value> operands,
                        const Attributes& attributes) {
  std::vector<const Type*> types;
  types.reserve(operands.size());
  for (Value operand : operands) types.push_back(&graph.type(operand));
  return result_types(op, types, attributes);
}

bool exists_before(const Graph& graph, Value value, std::size_t end) {
  return value.node >= 0 && value.node < end && value.result < graph.producer(value).results.size();
}

bool has_input(const Graph& graph, int index, const Type& type) {
  return index >= 0 && index < graph.inputs.size() && graph.inputs[index].type == type;
}

}  // namespace

NodeId Graph::add(Op op, std::vector<Value> operands, Attributes attributes, OriginPtr origin) {
  std::vector<Type> results = infer(*this, op, operands, attributes);
  nodes.push_back(
      {op, std::move(operands), std::move(attributes), std::move(results), std::move(origin)});
  return static_cast<NodeId>(nodes.size()) - 1;
}

void Graph::adopt_interface(const Graph& old, const std::function<Value(Value)>& translate) {
  inputs = old.inputs;
  outputs = old.outputs;
  updates = old.updates;
  for (Value& output : outputs) output = translate(output);
  for (Update& update : updates) update.value = translate(update.value);
}

std::vector<Value> Graph::roots() const {
  std::vector<Value> roots = outputs;
  for (const Update& update : updates) roots.push_back(update.value);
  return roots;
}

std::vector<bool> needed_by(const Graph& graph, std::span<const Value> roots) {
  std::vector<bool> needed(graph.nodes.size());
  for (Value root : roots) needed[root.node] = true;
  for (auto id = std::ssize(graph.nodes) - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    for (Value input : graph.nodes[id].inputs) needed[input.node] = true;
  }
  return needed;
}

void verify(const Graph& graph, std::string_view pass) {
  const auto check = [&](bool holds, std::string_view what, std::size_t id) {
    if (!holds) fail_internally(fmt::format("after {}, node {}: {}", pass, id, what));
  };
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    for (Value input : node.inputs)
      check(exists_before(graph, input, id), "input out of order", id);
    if (const auto* slot = std::get_if<InputSlot>(&node.attributes)) {
      check(has_input(graph, slot->index, slot->type), "no such input", id);
    }
    try {
      check(infer(graph, node.op, node.inputs, node.attributes) == node.results, "stale type", id);
    } catch (const RuleViolation& violation) {
      check(false, violation.what(), id);
    }
  }
  for (Value root : graph.roots()) {
    check(exists_before(graph, root, graph.nodes.size()), "no such output", root.node);
  }
  for (const Update& update : graph.updates) {
    check(has_input(graph, update.input, graph.type(update.value)), "updates no input of its type",
          update.value.node);
  }
}

}  // namespace einloom::ir

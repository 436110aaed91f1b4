#include "export/tensors.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/text.h"
#include "passes/simplify.h"
#include "runtime/compiled.h"
#include "runtime/store.h"

namespace einloom::exporting {
namespace {

using ir::Op;

/// A result is stored if it is no larger than this, or than what it is made of.
constexpr std::int64_t small_tensor = 1 << 20;

const ir::Input* input_of(const ir::Graph& graph, const ir::Node& node) {
  return node.op == Op::input ? &graph.inputs[node.get<ir::InputSlot>().index] : nullptr;
}

Fingerprint own_fingerprint(const ir::Graph& graph, const ir::Node& node) {
  if (const ir::Input* input = input_of(graph, node)) return Fingerprint(input->name);
  if (node.op == Op::constant) return Fingerprint(*node.get<ir::Constant>().array);
  return Fingerprint(
      ir::to_text(ir::Graph{.nodes = {{node.op, {}, node.attributes, node.results}}}, 0));
}

std::vector<std::optional<NodeKey>> keys_of(const ir::Graph& graph) {
  std::vector<std::optional<NodeKey>> keys(graph.nodes.size());
  std::vector<std::int64_t> made_of(graph.nodes.size());  // elements of weights and constants
  for (std::size_t id = 0; id < keys.size(); ++id) {
    const ir::Node& node = graph.nodes[id];
    const ir::Input* input = input_of(graph, node);
    if ((input != nullptr && input->role != ir::Role::weight) || node.results.size() > 1 ||
        std::ranges::any_of(node.inputs, [&](ir::Value x) { return !keys[x.node]; }))
      continue;
    const std::int64_t elements = node.type().elements();
    if (input != nullptr || node.op == Op::constant) made_of[id] = elements;
    Fingerprint key = own_fingerprint(graph, node);
    for (const ir::Value x : node.inputs) {
      key.add(keys[x.node]);
      made_of[id] = std::min(made_of[id] + made_of[x.node], max_elements);
    }
    const bool takes_no_room = node.op == Op::expand || node.op == Op::literal;
    if (takes_no_room || elements <= std::max(small_tensor, made_of[id])) keys[id] = key.value();
  }
  return keys;
}

/// Whether the node costs nothing at run time, and would be as large or larger in a file.
bool is_free(const ir::Graph& graph, const ir::Node& node) {
  if (node.op == Op::cast)
    return node.type().dtype == DType::f32 && is_float(graph.type(node.inputs[0]).dtype);
  return node.op == Op::literal || node.op == Op::iota || node.op == Op::reshape ||
         node.op == Op::expand;
}

/// The nodes that one needs, as a graph with only their inputs.
ir::Graph part_for(const ir::Graph& graph, ir::NodeId id) {
  ir::Graph part = without_unused_nodes({graph.inputs, graph.nodes, {{id}}});
  part.inputs.clear();
  for (ir::Node& node : part.nodes) {
    const ir::Input* input = input_of(graph, node);
    if (input == nullptr) continue;
    node.attributes = ir::InputSlot{static_cast<int>(part.inputs.size()), input->type};
    part.inputs.push_back(*input);
  }
  return part;
}

Array evaluate(const ir::Graph& part, const SourceModel& source) {
  const std::shared_ptr<Target> target = Access::target(source.device());
  std::vector<std::unique_ptr<Buffer>> buffers;
  Compiled compiled(part, target, [&](const ir::Input& input) -> Buffer& {
    Buffer& buffer = *buffers.emplace_back(target->allocate({input.type}));
    buffer.write(source.values(input.name).bytes());
    return buffer;
  });
  compiled.run();
  return compiled.output(0).to_array();
}

/// After its largest weight, or the group of several: "conv1.weight.folded" and "bn1.folded".
std::string name_for(const ir::Graph& part) {
  if (part.inputs.empty()) return "constant";
  std::string stem;
  std::int64_t largest = 0;
  for (const ir::Input& input : part.inputs) {
    const std::int64_t elements = input.type.elements();
    if (elements > largest) stem = input.name + ".";
    if (elements == largest && !input.name.starts_with(stem)) {
      const auto common = std::ranges::mismatch(stem, input.name).in1 - stem.begin();
      stem.resize(stem.substr(0, common).rfind('.') + 1);
    }
    largest = std::max(largest, elements);
  }
  const auto has_only = [&](Op op) {
    return std::ranges::all_of(part.nodes, [&](const ir::Node& node) {
      return node.op == op || node.op == Op::input || is_free(part, node);
    });
  };
  return stem + (has_only(Op::permute) ? "transposed" : has_only(Op::slice) ? "part" : "folded");
}

void measure(StoredTensor& tensor, const Array& values) {
  const auto take = [&](const auto& numbers) {
    if (numbers.empty()) fail("export_model: the tensor {:?} has no elements", tensor.name);
    const auto [low, high] = std::ranges::minmax(numbers);
    const bool has_nan = std::ranges::any_of(numbers, [](auto x) { return std::isnan(x); });
    tensor.low = has_nan ? NAN : low;
    tensor.high = has_nan ? NAN : high;
  };
  values.dtype() == DType::f32 ? take(values.data<float>()) : take(values.values());
}

StoredTensor::Use use_by(const ir::Node& reader, std::size_t place) {
  using Use = StoredTensor::Use;
  if (reader.op == Op::matmul) return Use::matrix;
  if (reader.op == Op::gather && place == 0) return Use::table;
  const bool convolves = reader.op == Op::convolution || reader.op == Op::transposed_convolution;
  return convolves && place == 1 ? Use::kernel : Use::other;
}

}  // namespace

NodeKeys common_static_nodes(std::span<const ir::Graph> graphs) {
  NodeKeys common;
  for (const ir::Graph& graph : graphs) {
    NodeKeys own;
    for (const std::optional<NodeKey>& key : keys_of(graph)) {
      if (key && (&graph == graphs.data() || common.contains(*key))) own.insert(*key);
    }
    common = std::move(own);
  }
  return common;
}

std::optional<ir::Graph> StoredTensors::fold(const ir::Graph& graph, const NodeKeys& storable,
                                             bool may_add) {
  // Inputs take the place of all that can be stored. Then only those that are read remain.
  std::vector<std::optional<NodeKey>> keys = keys_of(graph);
  std::vector<ir::NodeId> replaced;
  ir::Graph cut = graph;
  for (ir::NodeId id = 0; id < graph.nodes.size(); ++id) {
    ir::Node& node = cut.nodes[id];
    const ir::Input* input = input_of(graph, node);
    const bool is_named =
        input != nullptr && (input->role == ir::Role::weight || input->role == ir::Role::state);
    if (is_named) keys[id] = Fingerprint(input->name).value();
    if (!is_named && (!keys[id] || !storable.contains(*keys[id]) || is_free(graph, node))) continue;
    const int slot = static_cast<int>(graph.inputs.size() + replaced.size());
    node = {Op::input, {}, ir::InputSlot{slot, node.type()}, node.results, node.origin};
    replaced.push_back(id);
  }
  ir::Graph folded = without_unused_nodes(cut);
  std::erase_if(folded.inputs, [](const ir::Input& x) { return x.role != ir::Role::argument; });

  const auto add_input = [&](ir::NodeId id) -> std::optional<int> {
    const auto known = by_key_.find(keys[id].value());
    if (known == by_key_.end() && !may_add) return {};
    const int index = known != by_key_.end() ? known->second : add(graph, id, keys[id].value());
    const StoredTensor& tensor = tensors_[index];
    const auto same = std::find_if(folded.inputs.begin(), folded.inputs.end(), [&](const auto& x) {
      return x.role != ir::Role::argument && x.name == tensor.name;
    });
    const auto place = static_cast<int>(same - folded.inputs.begin());
    const ir::Role role = tensor.is_state ? ir::Role::state : ir::Role::weight;
    if (same == folded.inputs.end()) folded.inputs.push_back({role, tensor.name, tensor.type});
    return place;
  };
  for (ir::Node& node : folded.nodes) {
    if (node.op == Op::constant) {
      throw Error(located(node.origin,
                          "these values differ with a run-time size, so they cannot be stored. "
                          "Compute them from arange, or slice a constant of the largest size"));
    }
    auto* slot = std::get_if<ir::InputSlot>(&node.attributes);
    if (slot == nullptr) continue;
    if (slot->index >= graph.inputs.size()) {
      const std::optional<int> index = add_input(replaced[slot->index - graph.inputs.size()]);
      if (!index) return {};
      slot->index = *index;
    } else if (graph.inputs[slot->index].role == ir::Role::random_key) {
      folded.inputs.push_back(graph.inputs[slot->index]);
      slot->index = static_cast<int>(folded.inputs.size()) - 1;
    }
  }
  for (ir::Update& update : folded.updates) {
    // It may overwrite a state that nothing here reads, and that so has no node.
    const ir::Input& state = graph.inputs[update.input];
    if (!by_name_.contains(state.name)) {
      if (!may_add) return {};
      const ir::Graph alone = {{state},
                               {{Op::input, {}, ir::InputSlot{0, state.type}, {state.type}}}};
      add(alone, 0, Fingerprint(state.name).value());
    }
    const auto found = std::ranges::find_if(folded.inputs, [&](const ir::Input& input) {
      return input.role == ir::Role::state && input.name == state.name;
    });
    update.input = static_cast<int>(found - folded.inputs.begin());
    if (found == folded.inputs.end()) folded.inputs.push_back(state);
  }
  if (may_add) note_uses(folded);
  return folded;
}

int StoredTensors::add(const ir::Graph& graph, ir::NodeId id, NodeKey key) {
  StoredTensor tensor = {.type = graph.nodes[id].type()};
  if (const ir::Input* input = input_of(graph, graph.nodes[id])) {
    tensor.name = input->name;
    tensor.is_state = input->role == ir::Role::state;
    if (!tensor.is_state) tensor.weights = {input->name};
  } else {
    const ir::Graph part = part_for(graph, id);
    const std::string name = name_for(part);
    tensor.name = name;
    for (int n = 2; by_name_.contains(tensor.name) || source_.contains(tensor.name); ++n)
      tensor.name = fmt::format("{}_{}", name, n);
    for (const ir::Input& weight : part.inputs) tensor.weights.insert(weight.name);
    tensor.computed = std::make_shared<const Array>(evaluate(part, source_));
  }
  measure(tensor, values(tensor));
  tensor.row_divisor = tensor.type.shape.empty() ? 1 : tensor.type.shape.back();
  const auto index = static_cast<int>(tensors_.size());
  by_key_[key] = by_name_[tensor.name] = index;
  tensors_.push_back(std::move(tensor));
  return index;
}

void StoredTensors::note_uses(const ir::Graph& folded) {
  std::vector<StoredTensor*> behind(folded.nodes.size());
  for (std::size_t id = 0; id < behind.size(); ++id) {
    const ir::Node& node = folded.nodes[id];
    const ir::Input* input = input_of(folded, node);
    if (input != nullptr && input->role == ir::Role::weight)
      behind[id] = &tensors_[index_of(input->name)];
    for (std::size_t place = 0; place < node.inputs.size(); ++place) {
      StoredTensor* tensor = behind[node.inputs[place].node];
      if (tensor == nullptr) continue;
      if (is_free(folded, node)) {
        behind[id] = tensor;
        continue;
      }
      tensor->use = std::max(tensor->use, use_by(node, place));
      const Shape& shape = folded.type(node.inputs[place]).shape;
      tensor->row_divisor = std::gcd(tensor->row_divisor, shape.empty() ? 1 : shape.back());
    }
  }
  for (const ir::Value root : folded.roots()) {
    if (behind[root.node] != nullptr) behind[root.node]->use = StoredTensor::Use::other;
  }
}

}  // namespace einloom::exporting

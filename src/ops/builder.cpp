#include "ops/builder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/rules.h"
#include "ops/primitives.h"

namespace einloom {
namespace detail {
namespace {

constexpr std::string_view undefined_operand =
    "an operand is a Tensor that was never given a value";

}  // namespace

Builder& Builder::of(const Tensor& tensor) {
  if (!tensor.defined()) throw Error(std::string(undefined_operand));
  return *tensor.builder_;
}

ir::Value Builder::value(const Tensor& tensor) const {
  if (!tensor.defined()) throw Error(located(undefined_operand));
  if (tensor.builder_.get() != this) {
    throw Error(located(
        "an operand belongs to another trace. A model function is traced anew for each shape of "
        "its inputs, so do not keep a Tensor from one call to the next"));
  }
  return {tensor.node_, tensor.result_};
}

Tensor Builder::tensor(ir::Value value) {
  Tensor tensor;
  tensor.builder_ = shared_from_this();
  tensor.node_ = value.node;
  tensor.result_ = value.result;
  return tensor;
}

std::uint64_t Builder::fingerprint_of(const Tensor& tensor) const {
  ir::NodeId id = tensor.node_;
  // Only an argument, and its conversion from u8, are made outside any call.
  while (!graph_.nodes[id].origin && !graph_.nodes[id].inputs.empty())
    id = graph_.nodes[id].inputs[0].node;
  const ir::Node& node = graph_.nodes[id];
  if (!node.origin) {
    const auto* slot = std::get_if<ir::InputSlot>(&node.attributes);
    return slot != nullptr ? Fingerprint(graph_.inputs[slot->index].name).value() : 0;
  }
  const auto number = result_numbers_.find(id);
  return node.origin->fingerprint + (number != result_numbers_.end() ? number->second : 0);
}

void Builder::check_open() const {
  if (finished_) {
    throw Error(
        located("an operand's trace has ended. A Tensor lasts for one call of the model "
                "function; return it to get its values"));
  }
}

ir::NodeId Builder::append(ir::Op op, std::span<const Tensor> inputs, ir::Attributes attributes) {
  check_open();
  std::vector<ir::Value> values;
  values.reserve(inputs.size());
  for (const Tensor& input : inputs) values.push_back(value(input));
  try {
    return graph_.add(op, std::move(values), std::move(attributes), origin_);
  } catch (const ir::RuleViolation& violation) {
    throw Error(located(violation.what()));
  }
}

std::vector<Tensor> Builder::add_all(ir::Op op, std::span<const Tensor> inputs,
                                     ir::Attributes attributes) {
  const ir::NodeId id = append(op, inputs, std::move(attributes));
  std::vector<Tensor> results(graph_.nodes[id].results.size());
  for (int i = 0; i < results.size(); ++i) results[i] = tensor({id, i});
  return results;
}

Tensor Builder::add(ir::Op op, std::initializer_list<Tensor> inputs, ir::Attributes attributes) {
  return tensor({append(op, {inputs.begin(), inputs.size()}, std::move(attributes)), 0});
}

std::vector<Tensor> Builder::add_graph(const ir::Graph& graph, std::span<const Tensor> arguments) {
  check_open();
  std::vector<ir::Value> places;  // of each node's first result
  places.reserve(graph.nodes.size());
  const auto moved = [&](ir::Value old) {
    return ir::Value{places[old.node].node, places[old.node].result + old.result};
  };
  for (const ir::Node& node : graph.nodes) {
    if (node.op == ir::Op::input) {
      places.push_back(value(arguments[node.get<ir::InputSlot>().index]));
      continue;
    }
    // Only here can products and lookups tell whether an operand is an adapted weight.
    const auto in = [&](int index) { return tensor(moved(node.inputs[index])); };
    if (adapters() != nullptr && (node.op == ir::Op::matmul || node.op == ir::Op::gather)) {
      places.push_back(value((node.op == ir::Op::matmul ? matmul : gather_rows)(in(0), in(1))));
      continue;
    }
    if (adapters() != nullptr && node.op == ir::Op::expert_matmul) {
      places.push_back(value(expert_matmul(in(0), in(1), in(2), node.get<ir::Experts>().sums)));
      continue;
    }
    places.push_back({static_cast<ir::NodeId>(graph_.nodes.size()), 0});
    ir::Node& copy = graph_.nodes.emplace_back(node);
    for (ir::Value& input : copy.inputs) input = moved(input);
    copy.origin = origin_;
  }
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (ir::Value output : graph.outputs) outputs.push_back(tensor(moved(output)));
  return outputs;
}

Tensor Builder::input(ir::Input input) {
  const int index = static_cast<int>(graph_.inputs.size());
  Tensor tensor = add(ir::Op::input, {}, ir::InputSlot{index, input.type});
  graph_.inputs.push_back(std::move(input));
  return tensor;
}

Tensor Builder::argument(const Type& type) {
  ensure(type.dtype != DType::i64, "i64 arguments are converted on the host");
  const auto position = std::ranges::count(graph_.inputs, ir::Role::argument, &ir::Input::role);
  Tensor raw = input({.role = ir::Role::argument, .name = std::to_string(position), .type = type});
  return type.dtype == DType::u8 ? add(ir::Op::cast, {raw}, DType::i32) : raw;
}

Tensor Builder::declare(ir::Role role, const std::string& name, const Type& type, Init init) {
  // A weight keeps the precision in which it was stored; state has the type that is asked for.
  const auto check_fits = [&](const Type& existing, std::string_view where) {
    const bool same_kind =
        role == ir::Role::weight ? is_float(existing.dtype) : existing.dtype == type.dtype;
    if (existing.shape == type.shape && same_kind) return;
    throw Error(located(fmt::format("{:?} is asked for as {}, but is {} {}", name, to_text(type),
                                    to_text(existing), where)));
  };
  if (auto known = entries_.find(name); known != entries_.end()) {
    if (graph_.inputs[known->second.input].role != role) {
      throw Error(located(fmt::format("{:?} cannot be both a weight and a state", name)));
    }
    check_fits(graph_.type(known->second.value), "earlier in this trace; give each its own name");
    return tensor(known->second.value);
  }

  const Stored stored = (options_.find ? options_.find(name) : std::nullopt).value_or(Stored{type});
  check_fits(stored.value_type(),
             "in the Weights. To replace a loaded tensor by a new one, name it in "
             "LoadOptions::skip and allow_missing");
  const int index = static_cast<int>(graph_.inputs.size());
  Tensor declared = input({role, name, stored.type, init});
  if (stored.quantized) declared = add(ir::Op::dequantize, {declared}, *stored.quantized);
  entries_.emplace(name, Entry{index, value(declared)});
  return declared;
}

std::vector<Declared> Builder::declared() {
  std::vector<Declared> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) all.push_back({entry.input, tensor(entry.value)});
  return all;
}

int Builder::input_index(const Tensor& tensor) const {
  const ir::Node& node = graph_.producer(value(tensor));
  return node.op == ir::Op::input ? node.get<ir::InputSlot>().index : -1;
}

void Builder::update(const Tensor& current, const Tensor& next) {
  const int index = input_index(current);
  const ir::Value next_value = value(next);
  if (index < 0 || graph_.inputs[index].role == ir::Role::argument) {
    throw Error(located(
        "only what state() or weight() returned can be updated, unless quantized or adapted"));
  }
  const ir::Input& input = graph_.inputs[index];
  if (type_of(next) != input.type) {
    throw Error(located(fmt::format("{:?} is {}, but its new value is {}", input.name,
                                    to_text(input.type), to_text(next))));
  }
  if (std::ranges::count(graph_.updates, index, &ir::Update::input) > 0) {
    throw Error(located(fmt::format("{:?} is updated twice in one call", input.name)));
  }
  graph_.updates.push_back({index, next_value});
}

bool Builder::is_state(const Tensor& tensor) const {
  const int index = input_index(tensor);
  return index >= 0 && graph_.inputs[index].role == ir::Role::state;
}

Tensor Builder::latest(const Tensor& tensor) {
  const auto update = std::ranges::find(graph_.updates, input_index(tensor), &ir::Update::input);
  return is_state(tensor) && update != graph_.updates.end() ? this->tensor(update->value) : tensor;
}

void Builder::update_again(const Tensor& state, const Tensor& next) {
  std::erase_if(graph_.updates,
                [index = input_index(state)](const ir::Update& old) { return old.input == index; });
  update(state, next);
}

Tensor Builder::random_uniform(const Shape& shape) {
  if (!random_key_) {
    random_key_ = value(input({.role = ir::Role::random_key, .type = {DType::i32, {2}}}));
  }
  return add(ir::Op::random, {tensor(*random_key_)}, ir::RandomStream{random_streams_++, shape});
}

ir::Graph Builder::finish(std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    if (!output.defined()) fail("a traced function returned a Tensor that was never given a value");
    graph_.outputs.push_back(value(output));
  }
  finished_ = true;
  options_.find = nullptr;
  return graph_;  // a copy, since tensors that outlive the trace still tell their shapes
}

std::string Builder::qualified(std::string_view name) const {
  if (groups_.empty()) return std::string(name);
  return fmt::format("{}.{}", fmt::join(groups_, "."), name);
}

std::string Builder::located(std::string_view message) const {
  return einloom::located(origin_, message);
}

Builder& Call::builder_of(const Tensor& operand, std::string_view name, Here here) {
  if (!operand.defined()) throw Error(located(here, name, undefined_operand));
  return Builder::of(operand);
}

void Call::open(std::string_view name, Here here, const Fingerprint& fingerprint) {
  builder_.origin_ = std::make_shared<const Origin>(Origin{
      Site::of(here), builder_.groups_, std::string(name), Phase::forward, fingerprint.value()});
}

Call::~Call() {
  if (outermost_) builder_.origin_.reset();
}

int Call::axis(const Tensor& x, std::int64_t axis) const {
  if (axis < -x.rank() || axis >= x.rank()) fail("{} has no axis {}", to_text(x), axis);
  return static_cast<int>(axis < 0 ? axis + x.rank() : axis);
}

std::vector<int> Call::axes(const Tensor& x, const Axes& axes) const {
  std::vector<int> result;
  if (!axes.list) {
    result.resize(x.rank());
    std::iota(result.begin(), result.end(), 0);
    return result;
  }
  for (int given : *axes.list) {
    const int found = axis(x, given);
    if (std::ranges::count(result, found) > 0)
      fail("axis {} of {} is named twice", found, to_text(x));
    result.push_back(found);
  }
  return result;
}

std::vector<Tensor> Call::numbered(std::vector<Tensor> results) const {
  for (std::size_t i = 1; outermost_ && i < results.size(); ++i)
    builder_.result_numbers_[builder_.value(results[i]).node] = i;
  return results;
}

void Call::throw_error(std::string_view message) const { throw Error(builder_.located(message)); }

}  // namespace detail

const Type& type_of(const Tensor& tensor) {
  const Builder& builder = Builder::of(tensor);
  return builder.graph().type(builder.value(tensor));
}

std::string to_text(const Tensor& tensor) { return to_text(type_of(tensor)); }

DType Tensor::dtype() const { return type_of(*this).dtype; }

const Shape& Tensor::shape() const { return type_of(*this).shape; }

int Tensor::rank() const { return type_of(*this).rank(); }

std::int64_t Tensor::size(WholeNumber axis, Here here) const {
  const Call call(*this, "size", here);
  return shape()[call.axis(*this, axis)];
}

}  // namespace einloom

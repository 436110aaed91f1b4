#include "ops/notation/batching.h"

#include <einloom/error.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ops/primitives.h"

namespace einloom::lowering {
namespace {

using ir::Op;

Shape with_front(std::int64_t size, Shape shape) {
  shape.insert(shape.begin(), size);
  return shape;
}

std::vector<int> shifted(std::vector<int> axes) {
  for (int& axis : axes) ++axis;
  return axes;
}

Tensor move_axis(Tensor x, int from, int to) {
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

// Merges the batch into `axis` of the example, as its slower part.
Tensor fold_into(Tensor x, int axis) {
  Shape shape(x.shape().begin() + 1, x.shape().end());
  shape[axis] *= x.shape()[0];
  return reshape(move_axis(x, 0, axis), shape);
}

/// The rule of one node.
class NodeBatcher {
 public:
  // `batched` has each input with its batch axis, or no tensor where the input has none.
  NodeBatcher(Builder& builder, const ir::Node& node, std::int64_t count,
              std::vector<Tensor> batched)
      : builder_(builder), node_(node), count_(count), batched_(std::move(batched)) {}

  std::vector<Tensor> apply() const {
    switch (node_.op) {
      case Op::input:
      case Op::literal:
      case Op::constant:
      case Op::iota:
      case Op::dequantize: break;
      case Op::random: return random();

      case Op::scalar:
      case Op::cast:
      case Op::detach:
      case Op::checked_index:
      case Op::barrier:
      case Op::known_gradient:
      case Op::argsort:
      case Op::softmax:
      case Op::log_softmax:
      case Op::logsumexp:
      case Op::argmax:
      case Op::cumsum:
      case Op::layer_norm:
      case Op::rms_norm:
      case Op::cross_entropy: return with_batch_axis(node_.attributes);
      case Op::custom_gradient: return with_custom_gradient();
      case Op::reshape:
      case Op::expand: return with_batch_axis(Type{node_.type().dtype, result_shape()});
      case Op::permute: return permuted();
      case Op::flip:
      case Op::concat:
        return with_batch_axis(ir::AxisList{shifted(node_.get<ir::AxisList>().axes)});
      case Op::slice: return with_batch_axis(widen(node_.get<ir::Lattice>()));
      case Op::pad: return padded();
      case Op::reduce: return reduced();

      case Op::matmul: return multiplied();
      case Op::gather: return is_batched(0) ? folded() : folded_operand(1, 1, 1);
      case Op::scatter:
      case Op::short_convolution:
      case Op::recurrence:
      case Op::recurrence_gradient:
      case Op::interpolate:
      case Op::max_pool:
      case Op::max_pool_gradient:
      case Op::average_pool:
      case Op::average_pool_gradient: return folded();
      case Op::rope: return unfolded(node_.attributes, {fold_into(all(0), 0), per_sequence(1, 0)});
      case Op::attention: return attended(0);
      case Op::attention_gradient: return attended(3);
      case Op::expert_matmul:
      case Op::expert_weight_gradient: return routed();
      case Op::convolution:
      case Op::transposed_convolution:
        return is_batched(1) ? grouped(0, 1) : folded_operand(0, 0, 0);
      case Op::convolution_weight_gradient: return grouped(1, 0);
    }
    fail_internally("a source depends on the operand of a vmap");
  }

 private:
  bool is_batched(std::size_t input) const { return batched_[input].defined(); }
  Tensor one(std::size_t input) const { return builder_.tensor(node_.inputs[input]); }

  Tensor all(std::size_t input) const {
    if (is_batched(input)) return batched_[input];
    return expand(one(input), with_front(count_, one(input).shape()));
  }

  Shape result_shape() const { return with_front(count_, node_.type().shape); }

  // The inverse of `fold_into`, for a result of the node.
  Tensor unfold(Tensor x, int axis, std::size_t result = 0) const {
    Shape shape = node_.results[result].shape;
    shape.insert(shape.begin() + axis, count_);
    return move_axis(reshape(x, shape), axis, 0);
  }

  // The same op, with the batch as one more leading axis.

  std::vector<Tensor> with_batch_axis(const ir::Attributes& attributes) const {
    std::vector<Tensor> inputs(batched_.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = all(i);
    return builder_.add_all(node_.op, inputs, attributes);
  }

  // The gradients are functions of the stand-in itself, which a repeated copy cannot replace.
  std::vector<Tensor> with_custom_gradient() const {
    if (is_batched(1)) return with_batch_axis(node_.attributes);
    throw Error(
        builder_.located("under vmap, y must depend on the example if an x or its gradient does"));
  }

  std::vector<Tensor> random() const {
    const ir::RandomStream stream{node_.get<ir::RandomStream>().stream, result_shape()};
    return {builder_.add(Op::random, {one(0)}, stream)};
  }

  std::vector<Tensor> permuted() const {
    std::vector<int> axes = shifted(node_.get<ir::AxisList>().axes);
    axes.insert(axes.begin(), 0);
    return with_batch_axis(ir::AxisList{std::move(axes)});
  }

  ir::Lattice widen(const ir::Lattice& lattice) const {
    return {with_front(0, lattice.start), with_front(1, lattice.step),
            with_front(count_, lattice.count)};
  }

  std::vector<Tensor> padded() const {
    const auto& padding = node_.get<ir::Padding>();
    return with_batch_axis(ir::Padding{widen(padding.lattice), result_shape(), padding.fill});
  }

  std::vector<Tensor> reduced() const {
    const auto& reduction = node_.get<ir::Reduction>();
    return with_batch_axis(ir::Reduction{reduction.combine, shifted(reduction.axes)});
  }

  // The same op, with the batch merged into an axis that it has.

  std::vector<Tensor> unfolded(const ir::Attributes& attributes,
                               const std::vector<Tensor>& inputs) const {
    std::vector<Tensor> results = builder_.add_all(node_.op, inputs, attributes);
    for (std::size_t i = 0; i < results.size(); ++i) results[i] = unfold(results[i], 0, i);
    return results;
  }

  std::vector<Tensor> folded_inputs(std::size_t count) const {
    std::vector<Tensor> inputs(count);
    for (std::size_t i = 0; i < count; ++i) inputs[i] = fold_into(all(i), 0);
    return inputs;
  }

  std::vector<Tensor> folded() const {
    return unfolded(node_.attributes, folded_inputs(batched_.size()));
  }

  // Of two inputs, only `input` is batched: the other, such as a weight, is not repeated.
  std::vector<Tensor> folded_operand(std::size_t input, int input_axis, int result_axis) const {
    std::vector<Tensor> inputs{one(0), one(1)};
    inputs[input] = fold_into(all(input), input_axis);
    return {unfold(builder_.add_all(node_.op, inputs, node_.attributes)[0], result_axis)};
  }

  std::vector<Tensor> multiplied() const {
    if (is_batched(0) && is_batched(1)) return with_batch_axis(node_.attributes);
    const int rows = node_.type().rank() - 2;
    return is_batched(0) ? folded_operand(0, rows, rows) : folded_operand(1, rows, rows + 1);
  }

  // Each example of a convolution with weights of its own becomes groups of channels.
  std::vector<Tensor> grouped(int second_axis, int result_axis) const {
    if (count_ == 0) return {literal(builder_, 0, {DType::f32, result_shape()})};
    ir::Window window = node_.get<ir::Window>();
    window.groups *= count_;
    const Tensor result =
        builder_.add(node_.op, {fold_into(all(0), 1), fold_into(all(1), second_axis)}, window);
    return {unfold(result, result_axis)};
  }

  // An input whose first axis is either 1 or that of the input `like`, folded as that one is.
  Tensor per_sequence(std::size_t input, std::size_t like) const {
    if (!is_batched(input) && one(input).shape()[0] == 1) return one(input);
    Shape shape = with_front(count_, one(input).shape());
    shape[1] = one(like).shape()[0];
    return fold_into(expand(all(input), shape), 0);
  }

  std::vector<Tensor> attended(std::size_t queries) const {
    const std::size_t offset = queries + 3;
    auto attention = node_.get<ir::Attention>();
    std::vector<Tensor> inputs = folded_inputs(offset);
    inputs.push_back(is_batched(offset) ? full_like(one(offset), 0) : one(offset));
    const ir::Attention::Slots slots = attention.slots(batched_.size() - queries);
    Tensor bias = slots.bias != 0 ? per_sequence(queries + slots.bias, queries) : Tensor();
    // The op takes one offset, so an offset for each example becomes a mask.
    if (is_batched(offset) && std::exchange(attention.causal, false)) {
      const Shape q = one(queries).shape();
      const Shape scores{count_, q[0], 1, q[1], one(queries + 1).shape()[1]};
      const Tensor last =
          positions_along(inputs[0], scores, 3) + reshape(all(offset), {count_, 1, 1, 1, 1});
      const Tensor visible = fold_into(positions_along(inputs[0], scores, 4) <= last, 0);
      bias = where(visible, bias.defined() ? Operand(bias) : Operand(0.0), -INFINITY);
    }
    if (bias.defined()) inputs.push_back(bias);
    for (const int slot : {slots.first_keys, slots.sinks, slots.slopes}) {
      if (slot != 0) inputs.push_back(per_sequence(queries + slot, queries));
    }
    return unfolded(attention, inputs);
  }

  // Examples with weights of their own, or with a gradient of their own, become more experts.
  std::vector<Tensor> routed() const {
    auto experts = node_.get<ir::Experts>();
    const Tensor rows = fold_into(all(0), 0);
    Tensor indices = all(2);
    if (node_.op == Op::expert_matmul && !is_batched(1))
      return unfolded(experts, {rows, one(1), fold_into(indices, 0)});
    const Tensor first = positions_along(indices, {count_, 1, 1}, 0) * experts.count;
    indices = where(indices >= 0 && indices < experts.count, first + indices, -1);
    experts.count *= count_;
    return unfolded(experts, {rows, fold_into(all(1), 0), fold_into(indices, 0)});
  }

  Builder& builder_;
  const ir::Node& node_;
  std::int64_t count_;
  std::vector<Tensor> batched_;
};

class Batcher {
 public:
  Batcher(Builder& builder, ir::NodeId first, std::int64_t count)
      : builder_(builder),
        first_(first),
        count_(count),
        varies_(builder.graph().nodes.size() - first),
        batched_(varies_.size()) {}

  std::vector<Tensor> run(const std::vector<Example>& examples, std::vector<Tensor> results) {
    for (const auto& [one, all] : examples) batched_[builder_.value(one).node - first_] = {all};
    find_what_varies();
    forbid_varying_updates();
    const std::vector<bool> needed = needed_by(results);
    for (int i = 0; i < varies_.size(); ++i) {
      if (varies_[i] && needed[i] && batched_[i].empty()) batch_node(i);
    }
    for (Tensor& result : results) {
      const Tensor all = find(builder_.value(result));
      result = all.defined() ? all : expand(result, with_front(count_, result.shape()));
    }
    return results;
  }

 private:
  const ir::Node& node_at(int index) const { return builder_.graph().nodes[first_ + index]; }
  bool varies(ir::Value value) const {
    return value.node >= first_ && varies_[value.node - first_];
  }

  Tensor find(ir::Value value) const {
    return varies(value) ? batched_[value.node - first_][value.result] : Tensor();
  }

  void find_what_varies() {
    for (int i = 0; i < varies_.size(); ++i) {
      varies_[i] = !batched_[i].empty() || node_at(i).op == Op::random ||
                   std::ranges::any_of(node_at(i).inputs, [&](ir::Value x) { return varies(x); });
    }
  }

  void forbid_varying_updates() const {
    for (const ir::Update& update : builder_.graph().updates) {
      if (!varies(update.value)) continue;
      throw Error(builder_.located(
          fmt::format("the function updates {:?} with a different value for each example; return "
                      "the values and update it outside",
                      builder_.graph().inputs[update.input].name)));
    }
  }

  // Looks only at the function's own nodes, so that the cost does not grow with the model.
  std::vector<bool> needed_by(const std::vector<Tensor>& results) const {
    std::vector<bool> needed(varies_.size());
    const auto need = [&](ir::Value value) {
      if (value.node >= first_) needed[value.node - first_] = true;
    };
    for (const Tensor& result : results) need(builder_.value(result));
    for (int i = static_cast<int>(needed.size()) - 1; i >= 0; --i) {
      if (needed[i]) std::ranges::for_each(node_at(i).inputs, need);
    }
    return needed;
  }

  void batch_node(int index) {
    const ir::Node node = node_at(index);  // a copy, since the graph grows
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (const ir::Value input : node.inputs) inputs.push_back(find(input));
    const OriginScope scope(builder_, node.origin);
    batched_[index] = NodeBatcher(builder_, node, count_, std::move(inputs)).apply();
  }

  Builder& builder_;
  ir::NodeId first_;
  std::int64_t count_;
  std::vector<bool> varies_;                  // per node from `first_` on
  std::vector<std::vector<Tensor>> batched_;  // the same, per result
};

}  // namespace

std::vector<Tensor> batch(Builder& builder, ir::NodeId first, std::int64_t count,
                          const std::vector<Example>& examples,
                          const std::vector<Tensor>& results) {
  return Batcher(builder, first, count).run(examples, results);
}

}  // namespace einloom::lowering

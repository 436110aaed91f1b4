#include "passes/channel_scales.h"

#include <algorithm>
#include <optional>

#include "ops/primitives.h"

namespace einloom {
namespace {

/// A convolution, and what is added to each of its channels.
struct BiasedConvolution {
  const ir::Node* node = nullptr;
  Tensor x, weight;
  Tensor bias;  // [1 c 1...], or none
};

class ScaleFolder {
 public:
  explicit ScaleFolder(const ir::Graph& graph) : graph_(graph), readers_(graph.nodes.size()) {
    for (const ir::Node& node : graph.nodes) {
      for (ir::Value input : node.inputs) ++readers_[input.node];
    }
    for (ir::Value root : graph.roots()) ++readers_[root.node];
  }

  ir::Graph run() && {
    for (const ir::Node& node : graph_.nodes) {
      is_fixed_.push_back(is_fixed(node));
      const OriginScope scope(*builder_, node.origin);
      std::vector<Tensor> inputs;
      inputs.reserve(node.inputs.size());
      for (ir::Value input : node.inputs) inputs.push_back(tensor_of(input));
      const auto& folded = convolutions_.emplace_back(as_convolution(node));
      results_.push_back(folded ? std::vector{result_of(*folded)}
                                : builder_->add_all(node.op, inputs, node.attributes));
    }
    ir::Graph result = builder_->finish({});
    result.adopt_interface(graph_, [&](ir::Value old) { return builder_->value(tensor_of(old)); });
    return result;
  }

 private:
  const Tensor& tensor_of(ir::Value value) const { return results_[value.node][value.result]; }

  /// Whether it is the same in every call.
  bool is_fixed(const ir::Node& node) const {
    if (node.op == ir::Op::input)
      return graph_.inputs[node.get<ir::InputSlot>().index].role == ir::Role::weight;
    return std::ranges::all_of(node.inputs, [&](ir::Value input) { return is_fixed_[input.node]; });
  }

  /// `[1 c 1...]`, if `value` only repeats that.
  Tensor per_channel(ir::Value value) const {
    const ir::Node& node = graph_.producer(value);
    if (node.op != ir::Op::expand || !is_fixed_[value.node]) return {};
    Shape shape(node.type().shape.size(), 1);
    shape[1] = node.type().shape[1];
    return graph_.type(node.inputs[0]).shape == shape ? tensor_of(node.inputs[0]) : Tensor();
  }

  std::optional<BiasedConvolution> as_convolution(const ir::Node& node) const {
    if (node.op == ir::Op::convolution ||
        (node.op == ir::Op::transposed_convolution && node.get<ir::Window>().groups == 1)) {
      if (!is_fixed_[node.inputs[1].node]) return std::nullopt;
      return BiasedConvolution{&node, tensor_of(node.inputs[0]), tensor_of(node.inputs[1])};
    }
    const bool commutes = node.is(ir::Scalar::add) || node.is(ir::Scalar::multiply);
    if (!commutes && !node.is(ir::Scalar::subtract) && !node.is(ir::Scalar::divide))
      return std::nullopt;
    for (int side = 0; side < (commutes ? 2 : 1); ++side) {
      const ir::NodeId source = node.inputs[side].node;
      const std::optional<BiasedConvolution>& before = convolutions_[source];
      if (!before || readers_[source] != 1) continue;
      const Tensor operand = per_channel(node.inputs[1 - side]);
      if (operand.defined()) return followed_by(*before, node.get<ir::Scalar>(), operand);
    }
    return std::nullopt;
  }

  static BiasedConvolution followed_by(BiasedConvolution layer, ir::Scalar scalar,
                                       const Tensor& operand) {
    if (layer.bias.defined()) {
      layer.bias = apply(scalar, {layer.bias, operand});
    } else if (scalar == ir::Scalar::add || scalar == ir::Scalar::subtract) {
      layer.bias = scalar == ir::Scalar::add ? operand : -operand;
    }
    if (scalar == ir::Scalar::add || scalar == ir::Scalar::subtract) return layer;
    Shape shape = operand.shape();
    if (layer.node->op == ir::Op::convolution) std::swap(shape[0], shape[1]);
    layer.weight =
        apply(scalar, {layer.weight, expand(reshape(operand, shape), layer.weight.shape())});
    return layer;
  }

  Tensor result_of(const BiasedConvolution& layer) const {
    Tensor y;
    {
      const OriginScope scope(*builder_, layer.node->origin);
      y = builder_->add(layer.node->op, {layer.x, layer.weight}, layer.node->attributes);
    }
    return layer.bias.defined() ? y + layer.bias : y;
  }

  const ir::Graph& graph_;
  std::shared_ptr<Builder> builder_ = std::make_shared<Builder>();
  std::vector<int> readers_;
  // For each node so far.
  std::vector<bool> is_fixed_;
  std::vector<std::optional<BiasedConvolution>> convolutions_;
  std::vector<std::vector<Tensor>> results_;
};

}  // namespace

ir::Graph fold_channel_scales(const ir::Graph& graph) { return ScaleFolder(graph).run(); }

}  // namespace einloom

#include "passes/gradient.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/dtype.h"
#include "passes/gradient_sum.h"
#include "passes/recomputation.h"

namespace einloom {
namespace {

/// For the nodes from `first` to `last`, whether a change of one of `sources` can reach them.
std::vector<bool> influenced(const ir::Graph& graph, std::span<const ir::Value> sources,
                             ir::NodeId first, ir::NodeId last) {
  std::vector<bool> reached(graph.nodes.size());
  for (ir::Value source : sources) reached[source.node] = true;
  for (ir::NodeId id = first; id <= last; ++id) {
    const ir::Node& node = graph.nodes[id];
    if (reached[id] || node.op == ir::Op::detach || !is_float(node.type().dtype)) continue;
    reached[id] = std::ranges::any_of(node.inputs, [&](ir::Value v) { return reached[v.node]; });
  }
  return reached;
}

class Backpropagation {
 public:
  Backpropagation(Builder& builder, std::span<const std::string> recomputed)
      : builder_(builder), recomputation_(builder, recomputed) {}

  Tensor gradient_of(ir::Value value) {
    const auto found = gradients_.find({value.node, value.result});
    return found == gradients_.end() ? Tensor{} : found->second.total();
  }

  void add(ir::Value value, const Tensor& gradient) {
    gradients_[{value.node, value.result}].add(gradient);
  }

  void pass_through(ir::NodeId id, const std::vector<bool>& reached) {
    const ir::Node node = builder_.graph().nodes[id];  // a copy, since the graph grows
    const auto wanted = [&](ir::Value input) { return reached[input.node]; };
    std::vector<Tensor> x, y, dy;
    dy.reserve(node.results.size());
    for (int result = 0; result < node.results.size(); ++result)
      dy.push_back(gradient_of({id, result}));
    if (std::ranges::none_of(dy, &Tensor::defined) || std::ranges::none_of(node.inputs, wanted))
      return;
    recomputation_.reach(id);
    x.reserve(node.inputs.size());
    for (ir::Value input : node.inputs) x.push_back(recomputation_.read(input));
    y.reserve(dy.size());
    for (int result = 0; result < dy.size(); ++result)
      y.push_back(recomputation_.read({id, result}));

    const OriginScope scope(builder_, backward_origin(node.origin));
    const std::vector<Tensor> dx = node.op == ir::Op::custom_gradient
                                       ? custom_gradients(id, node, dy[0])
                                       : input_gradients({node, x, y, dy});
    for (std::size_t i = 0; i < dx.size(); ++i) {
      if (dx[i].defined() && wanted(node.inputs[i])) add(node.inputs[i], dx[i]);
    }
  }

 private:
  /// Repeats the nodes that follow from the stand-in of `mark`, with `dy` in its place.
  std::vector<Tensor> custom_gradients(ir::NodeId id, const ir::Node& mark, const Tensor& dy) {
    std::map<ir::NodeId, std::vector<Tensor>> copies = {{mark.inputs[1].node, {dy}}};
    const auto is_copied = [&](ir::Value value) { return copies.contains(value.node); };
    const auto read = [&](ir::Value value) {
      return is_copied(value) ? copies[value.node][value.result] : recomputation_.read(value);
    };
    for (ir::NodeId each = mark.inputs[1].node + 1; each < id; ++each) {
      const ir::Node node = builder_.graph().nodes[each];  // a copy, since the graph grows
      if (std::ranges::none_of(node.inputs, is_copied)) continue;
      std::vector<Tensor> inputs(node.inputs.size());
      std::ranges::transform(node.inputs, inputs.begin(), read);
      const OriginScope scope(builder_, backward_origin(node.origin));
      copies[each] = builder_.add_all(node.op, inputs, node.attributes);
    }
    std::vector<Tensor> dx(mark.inputs.size());
    for (std::size_t x = 2; x < dx.size(); x += 2) dx[x] = read(mark.inputs[x + 1]);
    return dx;
  }

  OriginPtr backward_origin(const OriginPtr& forward) {
    OriginPtr& backward = origins_[forward];
    if (!backward) {
      Origin origin = forward ? *forward : Origin{};
      origin.phase = Phase::backward;
      backward = std::make_shared<const Origin>(std::move(origin));
    }
    return backward;
  }

  Builder& builder_;
  Recomputation recomputation_;
  std::map<std::pair<ir::NodeId, int>, GradientSum> gradients_;
  std::unordered_map<OriginPtr, OriginPtr> origins_;
};

}  // namespace

std::vector<Tensor> backpropagate(Tensors outputs, Tensors seeds, Tensors xs,
                                  std::span<const std::string> recomputed) {
  Builder& builder = Builder::of(outputs.front());
  Backpropagation pass(builder, recomputed);
  ir::NodeId last = 0;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!seeds[i].defined()) continue;
    pass.add(builder.value(outputs[i]), seeds[i].as(DType::f32));
    last = std::max(last, builder.value(outputs[i]).node);
  }
  std::vector<ir::Value> sources;
  ir::NodeId first = last;
  for (const Tensor& x : xs) {
    if (!is_float(x.dtype())) continue;
    sources.push_back(builder.value(x));
    first = std::min(first, sources.back().node);
  }

  const std::vector<bool> reached = influenced(builder.graph(), sources, first, last);
  for (ir::NodeId id = last; id > first; --id) pass.pass_through(id, reached);

  std::vector<Tensor> gradients;
  for (const Tensor& x : xs) gradients.push_back(pass.gradient_of(builder.value(x)));
  return gradients;
}

std::vector<Tensor> gradients(Tensor y, const std::vector<Tensor>& xs, Here here) {
  const Call call(y, "gradients", here, xs);
  if (!is_float(y.dtype()) || type_of(y).elements() != 1) {
    call.fail("y must be one float, not {}; reduce it with sum or mean", to_text(y));
  }
  for (const Tensor& x : xs) call.check(x);
  const Tensor seed = full_like(y, 1);
  std::vector<Tensor> result = backpropagate({&y, 1}, {&seed, 1}, xs);
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (result[i].defined()) {
      result[i] = result[i].as(xs[i].dtype());
      continue;
    }
    const ir::Graph& graph = call.builder().graph();
    const auto* slot =
        std::get_if<ir::InputSlot>(&graph.producer(call.builder().value(xs[i])).attributes);
    const bool named = slot != nullptr && graph.inputs[slot->index].role != ir::Role::argument;
    call.fail(
        "{} gets no gradient: y does not depend on it, or only through detach, integers or "
        "comparisons",
        named ? fmt::format("{:?}", graph.inputs[slot->index].name)
              : fmt::format("xs[{}], {},", i, to_text(xs[i])));
  }
  return call.numbered(std::move(result));
}

Tensor custom_gradient(Tensor y, const std::vector<Tensor>& xs,
                       const std::function<std::vector<Tensor>(Tensor)>& backward, Here here) {
  const Tensor stand_in = [&] {
    const Call call(y, "custom_gradient", here);
    if (!is_float(y.dtype())) call.fail("y must be a float, not {}", to_text(y));
    if (!backward) call.fail("there is no backward function");
    return detach(y.as(DType::f32));
  }();
  // No `Call` is open while the function runs, so that its nodes have their own sites.
  const std::vector<Tensor> dx = backward(stand_in);
  const Call call(y, "custom_gradient", here, xs, dx);
  if (dx.size() != xs.size())
    call.fail("the backward function must return {} gradients, not {}", xs.size(), dx.size());
  std::vector inputs = {y, stand_in};
  for (std::size_t i = 0; i < xs.size(); ++i) {
    call.check(xs[i]);
    if (!dx[i].defined()) continue;
    if (!is_float(xs[i].dtype()) || dx[i].shape() != xs[i].shape())
      call.fail("xs[{}] is {}, so its gradient cannot be {}", i, to_text(xs[i]), to_text(dx[i]));
    inputs.insert(inputs.end(), {xs[i], dx[i].as(DType::f32)});
  }
  return call.builder().add_all(ir::Op::custom_gradient, inputs, {})[0];
}

Tensor custom_gradient(Tensor y, Tensor x, const std::function<Tensor(Tensor)>& backward,
                       Here here) {
  std::function<std::vector<Tensor>(Tensor)> listed;
  if (backward) listed = [&](Tensor dy) { return std::vector{backward(dy)}; };
  return custom_gradient(y, std::vector{x}, listed, here);
}

}  // namespace einloom

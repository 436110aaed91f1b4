// Attention and its gradient, with the whole score matrix.
#include <cmath>

#include "ops/composites.h"

namespace einloom {
namespace {

using ir::Combine;

Tensor heads_first(Tensor x) { return permute(x, {0, 2, 1, 3}); }

/// `x[b|1 h]` as `[b|1 h 1 1]`.
Tensor over_scores(const Tensor& x) { return reshape(x, {x.shape()[0], x.shape()[1], 1, 1}); }

/// What the slopes multiply, in a shape that broadcasts to the scores.
Tensor sloped_term(Tensors inputs, const ir::Attention::Slots& slots) {
  if (slots.bias != 0) return inputs[slots.bias];
  const std::int64_t queries = inputs[0].shape()[1];
  const std::int64_t keys = inputs[1].shape()[1];
  Tensor offset = literal(inputs[0], static_cast<double>(keys - queries), {DType::i32, {}});
  return negated_distances(offset, queries, keys);
}

Tensor without_hidden(const Tensor& bias) { return where(bias == -INFINITY, 0, bias); }

/// The same attention, with its first keys and slopes made part of the bias. A target that lacks
/// only those keeps its kernel.
struct WithOneBias {
  WithOneBias(Tensors given, const ir::Attention& original)
      : inputs(given.begin(), given.begin() + 4), attention(original) {
    const ir::Attention::Slots slots = original.slots(given.size());
    Tensor bias = slots.bias != 0 ? given[slots.bias] : Tensor();
    if (slots.slopes != 0) {
      Tensor term = sloped_term(given, slots);
      bias = where(term == -INFINITY, -INFINITY,
                   without_hidden(term) * over_scores(given[slots.slopes]));
    }
    if (slots.first_keys != 0) {
      const Tensor& first = given[slots.first_keys];
      Tensor is_visible = positions_along(first, {given[1].shape()[1]}, 0) >=
                          reshape(first, {first.shape()[0], 1, first.shape()[1], 1});
      bias = where(is_visible, bias.defined() ? Operand(bias) : Operand(0.0), -INFINITY);
    }
    if (bias.defined()) inputs.push_back(bias);
    if (slots.sinks != 0) inputs.push_back(given[slots.sinks]);
    attention.has_first_keys = attention.has_slopes = false;
  }

  std::vector<Tensor> inputs;
  ir::Attention attention;
};

struct Normalized {
  Tensor probabilities, logsumexp;
};

/// The inputs of an `attention` node. The query heads that share a key head are stacked as rows
/// of one matrix, so that keys and values are never repeated.
class Heads {
 public:
  explicit Heads(WithOneBias node)
      : inputs_(std::move(node.inputs)),
        attention_(node.attention),
        slots_(attention_.slots(inputs_.size())) {}

  Tensor queries() const { return stacked(heads_first(inputs_[0])); }
  Tensor keys() const { return heads_first(inputs_[1]); }
  Tensor values() const { return heads_first(inputs_[2]); }

  /// `[b h t n]` as `[b g (h/g t) n]`.
  Tensor stacked(Tensor x) const {
    const std::int64_t groups = inputs_[1].shape()[2];
    const Shape& shape = x.shape();
    return reshape(x, {shape[0], groups, shape[1] / groups * shape[2], shape[3]});
  }

  Tensor unstacked(Tensor x) const {
    const Shape& queries = inputs_[0].shape();
    return reshape(x, {queries[0], queries[2], queries[1], x.shape()[3]});
  }

  /// `[b h t s]`: the scaled products, over the cap and within ±1 if there is one.
  Tensor products() const {
    Tensor scaled = unstacked(matmul(queries(), keys())) * attention_.scale;
    return attention_.cap != 0 ? tanh(scaled / attention_.cap) : scaled;
  }

  /// `[b t h e]`, from a weight `[b h t s]` for each value.
  Tensor mixed_values(Tensor weights) const {
    return heads_first(unstacked(matmul(stacked(weights), transposed(values()))));
  }

  // Not exp(scores - logsumexp): under a mask of -1e9, the logsumexp has lost the sum's digits.
  Normalized normalized() const {
    Tensor all = scores();
    Tensor sinks = slots_.sinks != 0 ? over_scores(inputs_[slots_.sinks]) : Tensor();
    Tensor largest = reduce_rows(all, Combine::max);
    largest = detach(sinks.defined() ? maximum(largest, sinks) : largest);
    Tensor sees_nothing = largest == -INFINITY;
    Tensor shift = where(sees_nothing, 0, largest);
    Tensor powers = exp(all - shift);
    Tensor total = reduce_rows(powers, Combine::sum);
    total = where(sees_nothing, 1, sinks.defined() ? total + exp(sinks - shift) : total);
    const Shape& shape = all.shape();
    return {powers * (1 / total), reshape(shift + log(total), {shape[0], shape[1], shape[2]})};
  }

 private:
  /// `[b h t s]`, with -infinity for the keys that are hidden.
  Tensor scores() const {
    Tensor scores = attention_.cap != 0 ? products() * attention_.cap : products();
    if (slots_.bias != 0) scores = scores + inputs_[slots_.bias];
    if (!attention_.causal) return scores;
    const Shape square = {scores.shape()[2], scores.shape()[3]};
    Tensor ahead = positions_along(scores, square, 1) - positions_along(scores, square, 0);
    return where(ahead <= inputs_[3], scores, -INFINITY);
  }

  std::vector<Tensor> inputs_;
  ir::Attention attention_;
  ir::Attention::Slots slots_;
};

/// `[b h t 1]`, from the inputs of `attention_gradient`: the mean gradient of a query's weights.
Tensor expected_gradient(Tensors inputs) {
  return reduce_rows(heads_first(inputs[2]) * heads_first(inputs[0]), Combine::sum);
}

/// `[b h t s]`, from the same.
Tensor score_gradient(Tensors inputs, const Heads& heads) {
  Tensor out_gradient = heads.stacked(heads_first(inputs[2]));
  Tensor through_values = heads.unstacked(matmul(out_gradient, heads.values()));
  Tensor expected = expected_gradient(inputs);
  return heads.normalized().probabilities * (through_values - expected);
}

}  // namespace

Tensor negated_distances(const Tensor& offset, std::int64_t queries, std::int64_t keys) {
  const Shape square = {queries, keys};
  Tensor ahead = positions_along(offset, square, 1) - positions_along(offset, square, 0);
  return -abs(ahead.as(DType::f32) - offset);
}

std::vector<Tensor> attention_body(Tensors inputs, const ir::Attention& attention) {
  const WithOneBias simpler(inputs, attention);
  if (simpler.attention != attention) {
    return Builder::of(inputs[0]).add_all(ir::Op::attention, simpler.inputs, simpler.attention);
  }
  const Heads heads(simpler);
  const auto [probabilities, logsumexp] = heads.normalized();
  return {heads.mixed_values(probabilities), logsumexp};
}

Tensor attention_with_dropout(Tensors inputs, const ir::Attention& attention, double rate) {
  const Heads heads({inputs, attention});
  return heads.mixed_values(dropout(heads.normalized().probabilities, rate));
}

std::vector<Tensor> attention_gradient_body(Tensors inputs, const ir::Attention& attention) {
  WithOneBias simpler(inputs.subspan(3), attention);
  if (simpler.attention != attention) {
    simpler.inputs.insert(simpler.inputs.begin(), inputs.begin(), inputs.begin() + 3);
    return Builder::of(inputs[0]).add_all(ir::Op::attention_gradient, simpler.inputs,
                                          simpler.attention);
  }
  const Heads heads(simpler);
  Tensor gradient = score_gradient(inputs, heads) * attention.scale;
  if (attention.cap != 0) gradient = gradient * (1 - heads.products() * heads.products());
  Tensor scores = heads.stacked(gradient);
  Tensor weights = heads.stacked(heads.normalized().probabilities);
  Tensor out_gradient = heads.stacked(heads_first(inputs[2]));
  return {heads_first(heads.unstacked(matmul(scores, transposed(heads.keys())))),
          heads_first(matmul(transposed(scores), transposed(heads.queries()))),
          heads_first(matmul(transposed(weights), transposed(out_gradient)))};
}

std::vector<Tensor> attention_option_gradients(Tensors inputs, const ir::Attention& attention) {
  const Tensors x = inputs.subspan(3);
  const ir::Attention::Slots slots = attention.slots(x.size());
  const bool needs_scores = slots.bias != 0 || slots.slopes != 0;
  Tensor scores = needs_scores ? score_gradient(inputs, Heads({x, attention})) : Tensor();
  std::vector<Tensor> gradients;
  if (slots.bias != 0)
    gradients.push_back(slots.slopes != 0 ? scores * over_scores(x[slots.slopes]) : scores);
  if (slots.first_keys != 0) gradients.emplace_back();
  if (slots.sinks != 0) {
    Tensor expected = expected_gradient(inputs);
    Tensor share = exp(over_scores(x[slots.sinks]) - reshape(inputs[1], expected.shape()));
    gradients.push_back(-sum(share * expected, {2, 3}));
  }
  if (slots.slopes != 0)
    gradients.push_back(sum(scores * without_hidden(sloped_term(x, slots)), {2, 3}));
  return gradients;
}

}  // namespace einloom

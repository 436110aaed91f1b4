// Attention and its gradient, with the whole score matrix.
#include <cmath>

#include "ops/composites.h"

namespace einloom {
namespace {

using ir::Combine;

Tensor heads_first(Tensor x) { return permute(x, {0, 2, 1, 3}); }

/// The inputs of an `attention` node. The query heads that share a key head are stacked as rows
/// of one matrix, so that keys and values are never repeated.
class Heads {
 public:
  Heads(Tensors inputs, const ir::Attention& attention) : inputs_(inputs), attention_(attention) {}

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

  /// `[b h t s]`, with -infinity for the keys that are hidden.
  Tensor scores() const {
    Tensor scores = unstacked(matmul(queries(), keys())) * attention_.scale;
    if (inputs_.size() > 4) scores = scores + inputs_[4];
    if (!attention_.causal) return scores;
    const Shape square = {scores.shape()[2], scores.shape()[3]};
    Tensor ahead = positions_along(scores, square, 1) - positions_along(scores, square, 0);
    return where(ahead <= inputs_[3], scores, -INFINITY);
  }

 private:
  Tensors inputs_;
  ir::Attention attention_;
};

struct Normalized {
  Tensor probabilities, logsumexp;
};

// Not exp(scores - logsumexp): under a mask of -1e9, the logsumexp has lost the digits of the sum.
Normalized normalized(Tensor scores) {
  Tensor largest = detach(reduce_rows(scores, Combine::max));
  Tensor sees_nothing = largest == -INFINITY;
  Tensor shift = where(sees_nothing, 0, largest);
  Tensor powers = exp(scores - shift);
  Tensor total = where(sees_nothing, 1, reduce_rows(powers, Combine::sum));
  const Shape& shape = scores.shape();
  return {powers * (1 / total), reshape(shift + log(total), {shape[0], shape[1], shape[2]})};
}

}  // namespace

std::vector<Tensor> attention_body(Tensors inputs, const ir::Attention& attention) {
  const Heads heads(inputs, attention);
  const auto [probabilities, logsumexp] = normalized(heads.scores());
  Tensor out = matmul(heads.stacked(probabilities), transposed(heads.values()));
  return {heads_first(heads.unstacked(out)), logsumexp};
}

Tensor attention_score_gradient(Tensors inputs, const ir::Attention& attention) {
  const Heads heads(inputs.subspan(3), attention);
  Tensor out_gradient = heads_first(inputs[2]);
  Tensor through_values = heads.unstacked(matmul(heads.stacked(out_gradient), heads.values()));
  Tensor expected = reduce_rows(out_gradient * heads_first(inputs[0]), Combine::sum);
  return normalized(heads.scores()).probabilities * (through_values - expected);
}

std::vector<Tensor> attention_gradient_body(Tensors inputs, const ir::Attention& attention) {
  const Heads heads(inputs.subspan(3), attention);
  Tensor scores = heads.stacked(attention_score_gradient(inputs, attention) * attention.scale);
  Tensor weights = heads.stacked(normalized(heads.scores()).probabilities);
  Tensor out_gradient = heads.stacked(heads_first(inputs[2]));
  return {heads_first(heads.unstacked(matmul(scores, transposed(heads.keys())))),
          heads_first(matmul(transposed(scores), transposed(heads.queries()))),
          heads_first(matmul(transposed(weights), transposed(out_gradient)))};
}

}  // namespace einloom

// Hyper-connections, which carry several residual streams and mix them around each layer.
#include "lift/rule.h"

namespace einloom::lift {
namespace {

constexpr std::int64_t most_rounds = 1000;

// mixes[1 1 t (2+n)n] give [1 t from to]. Sinkhorn's rounds are kept as a factor for each row and
// each column. Dividing the matrix itself would look to the referee as if each doubled its error.
Tensor stream_mixing(const Operands& x) {
  const Shape& shape = x.shape();
  const std::int64_t count = shape[3];
  x.require(x.integer(1) > 0 && x.integer(1) <= most_rounds, "from 1 to 1000 rounds");
  x.require(shape[2] == count && x[0].shape() == Shape{1, 1, shape[1], (2 + count) * count} &&
                x[2].shape() == Shape{1, 1, 1, (2 + count) * count} && x[1].shape()[3] >= 3,
            "three scales, and a mix and a base for each pair of streams");
  const double epsilon = x.real(0);
  Tensor logits = slice(x[0] * slice(x[1], 3, {2, 3}) + x[2], 3, {2 * count, {}});
  Tensor shares = softmax(reshape(logits, shape)) + epsilon;
  const auto rescaled = [&](Tensor own, Tensor other, int axis) {
    return 1 / (epsilon / own + sum(shares * other, axis, {.keepdims = true}));
  };
  Tensor rows = x.filled(1, {1, shape[1], count, 1});
  Tensor columns = rescaled(x.filled(1, {1, shape[1], 1, count}), rows, 2);
  for (std::int64_t round = 1; round < x.integer(1); ++round) {
    rows = rescaled(rows, columns, 3);
    columns = rescaled(columns, rows, 2);
  }
  return shares * rows * columns;
}

/// A weight `[1 1 t n]` for each of `streams[1 t n c]`, as `[1 t n 1]`.
Tensor stream_weights(const Operands& x, std::size_t source, const Shape& streams) {
  x.require(x[source].shape() == Shape{1, 1, streams[1], streams[2]}, "a weight for each stream");
  return reshape(x[source], {1, streams[1], streams[2], 1});
}

Tensor merged_streams(const Operands& x) {
  const Shape& shape = x[0].shape();
  const bool is_gated = x.integer(1) != 0;
  x.require(!is_gated || x[1].shape() == shape, "a gate for each element");
  Tensor weights = is_gated ? sigmoid(x[1]) : stream_weights(x, 1, shape);
  return reshape(sum(x[0] * weights, 2), {1, 1, shape[1], shape[3]}) * x.real(0);
}

Tensor updated_streams(const Operands& x) {
  const Shape& shape = x.like_result(1).shape();
  x.require(x[0].shape() == Shape{1, 1, shape[1], shape[3]}, "an update for each token");
  Tensor update = reshape(x[0], {1, shape[1], 1, shape[3]}) * stream_weights(x, 2, shape);
  return update + (x.has(3) ? matmul(transposed(x[3]), transposed(x[1])) : x[1]);
}

constexpr Rule stream_table[] = {
    {"DSV4_HC_COMB", stream_mixing},
    {"DSV4_HC_PRE", merged_streams},
    {"DSV4_HC_POST", updated_streams},
};

}  // namespace

std::span<const Rule> stream_rules() { return stream_table; }

}  // namespace einloom::lift

#include "ops/composites.h"

#include <cmath>

#include "base/error.h"
#include "ops/interpolation.h"

namespace einloom {
namespace {

using ir::Combine;
using ir::Op;

Tensor below_largest(Tensor x) { return x - reduce_rows(x, Combine::max); }

Tensor softmax_body(Tensor x) {
  Tensor powers = exp(below_largest(x));
  return powers * (1 / reduce_rows(powers, Combine::sum));
}

Tensor log_softmax_body(Tensor x) {
  Tensor shifted = below_largest(x);
  return shifted - log(reduce_rows(exp(shifted), Combine::sum));
}

Tensor logsumexp_body(Tensor x) {
  Tensor largest = reduce_rows(x, Combine::max);
  Tensor shift = where(abs(largest) < INFINITY, largest, 0);  // infinity minus itself is NaN
  return shift + log(reduce_rows(exp(x - shift), Combine::sum));
}

Tensor argmax_body(Tensor x) {
  Tensor wins = x == reduce_rows(x, Combine::max);
  if (x.dtype() == DType::f32) wins = wins || x != x;  // NOLINT(misc-redundant-expression): NaN
  Tensor positions = positions_along(x, x.shape(), x.rank() - 1);
  return reduce_rows(where(wins, positions, x.shape().back()), Combine::min);
}

// Each round adds the sums that end `distance` earlier.
Tensor cumsum_body(Tensor sums) {
  for (std::int64_t distance = 1; distance < sums.shape().back(); distance *= 2)
    sums = sums + pad(slice(sums, -1, {0, -distance}), {{distance, 0}});
  return sums;
}

// The variance is taken around the mean: the mean square less the squared mean cancels badly.
Tensor layer_norm_body(Tensor x, double epsilon) {
  Tensor centered = x - mean_of_rows(x);
  return centered * inverse_rms(centered, epsilon);
}

Tensor cross_entropy_body(Tensor logits, Tensor labels) {
  Tensor shifted = below_largest(logits);
  Tensor chosen = reduce_rows(where(is_label(logits, labels), shifted, 0), Combine::sum);
  Tensor loss = log(reduce_rows(exp(shifted), Combine::sum)) - chosen;
  return where(labels >= 0 && labels < logits.shape().back(), loss, NAN);
}

Tensor constant_beside(const Tensor& x, const Shape& shape, const std::vector<double>& values) {
  return constant_of(Builder::of(x), {DType::f32, shape}, values);
}

// With the pair as an axis of its own, the rotation is one expression: x cos + partner (∓sin).
Tensor rope_body(Tensor x, Tensor positions, const ir::Rope& rope) {
  const Shape& shape = x.shape();
  const std::int64_t pairs = rope.dimensions / 2;
  std::vector<double> frequencies(pairs);
  for (std::int64_t i = 0; i < pairs; ++i) {
    frequencies[i] = std::pow(rope.base, -static_cast<double>(i) / static_cast<double>(pairs));
    if (!rope.divisors.empty()) frequencies[i] /= rope.divisors[i];
  }
  const auto paired = [&](std::int64_t sides, std::int64_t count) {
    return rope.interleaved ? Shape{count, sides} : Shape{sides, count};
  };
  Tensor angles = reshape(positions, {positions.shape()[0], shape[1], 1, 1, 1}) *
                  constant_beside(x, paired(1, pairs), frequencies);
  Tensor signs = constant_beside(x, paired(2, 1), {-1, 1});

  const std::vector<Tensor> parts = split(x, {rope.dimensions, shape[3] - rope.dimensions}, 3);
  const Shape head = paired(2, pairs);
  Tensor turning = reshape(parts[0], {shape[0], shape[1], shape[2], head[0], head[1]});
  Tensor partner = flip(turning, rope.interleaved ? 4 : 3);
  Tensor turned =
      reshape(turning * cos(angles) + partner * (sin(angles) * signs), parts[0].shape());
  return rope.dimensions == shape[3] ? turned : cat({turned, parts[1]}, 3);
}

}  // namespace

Tensor mean_of_rows(Tensor x) { return mean(x, -1, {.keepdims = true}); }

Tensor inverse_rms(Tensor x, double epsilon) { return rsqrt(mean_of_rows(x * x) + epsilon); }

Tensor is_label(Tensor logits, Tensor labels) {
  return positions_along(logits, logits.shape(), logits.rank() - 1) == labels;
}

std::vector<Tensor> composite_body(const ir::Node& node, Tensors inputs) {
  const Tensor& x = inputs[0];
  if (const auto* window = std::get_if<ir::Window>(&node.attributes)) {
    return {window_body(node.op, inputs, *window)};
  }
  switch (node.op) {
    case Op::softmax: return {softmax_body(x)};
    case Op::log_softmax: return {log_softmax_body(x)};
    case Op::logsumexp: return {logsumexp_body(x)};
    case Op::argmax: return {argmax_body(x)};
    case Op::cumsum: return {cumsum_body(x)};
    case Op::layer_norm: return {layer_norm_body(x, node.get<ir::Epsilon>().value)};
    case Op::rms_norm: return {x * inverse_rms(x, node.get<ir::Epsilon>().value)};
    case Op::cross_entropy: return {cross_entropy_body(x, inputs[1])};
    case Op::rope: return {rope_body(x, inputs[1], node.get<ir::Rope>())};
    case Op::attention: return attention_body(inputs, node.get<ir::Attention>());
    case Op::attention_gradient: return attention_gradient_body(inputs, node.get<ir::Attention>());
    case Op::short_convolution: return {short_convolution_body(inputs)};
    case Op::expert_matmul: return {expert_matmul_body(inputs, node.get<ir::Experts>())};
    case Op::expert_weight_gradient:
      return {expert_weight_gradient_body(inputs, node.get<ir::Experts>())};
    case Op::recurrence: return recurrence_body(inputs, node.get<ir::Recurrence>());
    case Op::recurrence_gradient:
      return recurrence_gradient_body(inputs, node.get<ir::Recurrence>());
    case Op::interpolate: return {interpolation_body(x, node.get<ir::Resampling>())};
    default: fail_internally(fmt::format("{} has no body", name_of(node.op)));
  }
}

}  // namespace einloom

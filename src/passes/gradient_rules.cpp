// The derivative of every op.
#include <cmath>
#include <numbers>

#include "passes/gradient.h"

namespace einloom {
namespace {

using ir::Combine;
using ir::Op;
using ir::Scalar;
using Gradients = std::vector<Tensor>;

Tensor gelu_erf_slope(Tensor x) {
  using namespace std::numbers;
  return 0.5 * (1 + erf(x * (sqrt2 / 2))) + x * exp(x * x * -0.5) * (inv_sqrtpi / sqrt2);
}

// In terms of gelu_tanh(x) = x sigmoid(2u), with u = sqrt(2/π) (x + 0.044715 x³).
Tensor gelu_tanh_slope(Tensor x) {
  constexpr double first = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double third = 0.044715 * first;
  Tensor square = x * x;
  Tensor gate = sigmoid(x * (first + third * square));
  return gate * (1 + x * (1 - gate) * (first + 3 * third * square));
}

// A tie gives half to each, as in PyTorch.
Gradients to_winner(Tensor first_wins, Tensor tie, Tensor dy) {
  Tensor share = where(tie, dy * 0.5, dy);
  return {where(first_wins || tie, share, 0), where(first_wins, 0, share)};
}

Gradients scalar_gradients(Scalar scalar, Tensors x, Tensor y, Tensor dy) {
  switch (scalar) {
    case Scalar::negate: return {-dy};
    case Scalar::abs: return {where(x[0] == 0, 0, where(x[0] < 0, -dy, dy))};
    case Scalar::relu: return {where(y > 0, dy, 0)};
    case Scalar::exp: return {dy * y};
    case Scalar::expm1: return {dy * exp(x[0])};
    case Scalar::log: return {dy / x[0]};
    case Scalar::log1p: return {dy / (1 + x[0])};
    case Scalar::sqrt: return {dy * 0.5 / y};
    case Scalar::rsqrt: return {dy * -0.5 * y / x[0]};
    case Scalar::sin: return {dy * cos(x[0])};
    case Scalar::cos: return {-dy * sin(x[0])};
    case Scalar::tanh: return {dy * (1 - y * y)};
    case Scalar::erf: return {dy * exp(-(x[0] * x[0])) * (2 * std::numbers::inv_sqrtpi)};
    case Scalar::sigmoid: return {dy * y * (1 - y)};
    case Scalar::silu: {
      Tensor gate = sigmoid(x[0]);
      return {dy * gate * (1 + x[0] * (1 - gate))};
    }
    case Scalar::gelu_erf: return {dy * gelu_erf_slope(x[0])};
    case Scalar::gelu_tanh: return {dy * gelu_tanh_slope(x[0])};
    case Scalar::add: return {dy, dy};
    case Scalar::subtract: return {dy, -dy};
    case Scalar::multiply: return {dy * x[1], dy * x[0]};
    case Scalar::divide: return {dy / x[1], -(dy * y) / x[1]};
    case Scalar::remainder: return {dy, -dy * floor_divide(x[0], x[1])};
    case Scalar::atan2: {
      Tensor square = x[0] * x[0] + x[1] * x[1];
      Tensor factor = where(square == 0, 0, dy / where(square == 0, 1, square));
      return {factor * x[1], -(factor * x[0])};
    }
    case Scalar::power:
      return {where(x[1] == 0, 0, dy * x[1] * pow(x[0], x[1] - 1)),
              where(x[0] == 0 && x[1] >= 0, 0, dy * y * log(x[0]))};
    case Scalar::maximum: return to_winner(x[0] > x[1], x[0] == x[1], dy);
    case Scalar::minimum: return to_winner(x[0] < x[1], x[0] == x[1], dy);
    case Scalar::select: return {{}, where(x[0], dy, 0), where(x[0], 0, dy)};
    case Scalar::floor:
    case Scalar::floor_divide:
    case Scalar::less:
    case Scalar::less_equal:
    case Scalar::equal:
    case Scalar::not_equal:
    case Scalar::logical_and:
    case Scalar::logical_or:
    case Scalar::logical_not: break;
  }
  return {};
}

Tensor summed_to(Tensor gradient, const Shape& shape) {
  std::vector<int> axes;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != gradient.shape()[axis]) axes.push_back(axis);
  }
  return sum(gradient, axes, {.keepdims = true});
}

Tensor without_zeros(Tensor x) { return where(x == 0, 1, x); }
Tensor count_of(Tensor condition) { return condition.as(DType::f32); }

/// The product of the other factors, given how many of all are zero and the product of the rest.
Tensor other_factors(Tensor x, Tensor zeros, Tensor nonzero_product) {
  return where(zeros == count_of(x == 0), nonzero_product / without_zeros(x), 0);
}

Tensor reduce_gradient(const ir::Reduction& reduction, Tensor x, Tensor y, Tensor dy) {
  const auto over = [&](Tensor values, Combine combine) {
    return reduce(values, combine, reduction.axes);
  };
  if (reduction.combine == Combine::sum) return expand(dy, x.shape());
  if (reduction.combine == Combine::product) {
    return dy * other_factors(x, over(count_of(x == 0), Combine::sum),
                              over(without_zeros(x), Combine::product));
  }
  return where(x == y, dy / over(count_of(x == y), Combine::sum), 0);  // ties share equally
}

Gradients scatter_gradients(Combine combine, Tensors inputs, Tensor y, Tensor dy) {
  const Tensor& x = inputs[0];
  const Tensor& indices = inputs[1];
  const Tensor& updates = inputs[2];
  const auto picked = [&](Tensor values) { return gather_rows(values, indices); };
  const auto merged = [&](Tensor old, Tensor fresh, Combine how) {
    return scatter_rows(old, indices, fresh, how);
  };
  switch (combine) {
    case Combine::sum: return {dy, {}, picked(dy)};
    case Combine::replace: {
      Tensor turn = positions_along(x, {x.shape()[0], indices.shape()[1], 1}, 1);
      Tensor nobody = literal(x, -1, {DType::i32, {x.shape()[0], x.shape()[1], 1}});
      Tensor last = merged(nobody, turn, Combine::replace);
      return {where(last < 0, dy, 0), {}, where(picked(last) == turn, picked(dy), 0)};
    }
    case Combine::product: {
      Tensor zeros = merged(count_of(x == 0), count_of(updates == 0), Combine::sum);
      Tensor rest = merged(without_zeros(x), without_zeros(updates), Combine::product);
      return {dy * other_factors(x, zeros, rest),
              {},
              picked(dy) * other_factors(updates, picked(zeros), picked(rest))};
    }
    case Combine::min:
    case Combine::max: break;
  }
  Tensor update_wins = updates == picked(y);
  Tensor share = dy / merged(count_of(x == y), count_of(update_wins), Combine::sum);
  return {where(x == y, share, 0), {}, where(update_wins, picked(share), 0)};
}

/// `matmul(a, b)`, laid out in memory as `operand` is: the gradient of a transposed weight then
/// needs no transposing.
Tensor product_shaped_like(const Tensor& operand, Tensor a, Tensor b) {
  const Builder& builder = Builder::of(operand);
  const ir::Node& producer = builder.graph().producer(builder.value(operand));
  const int last = operand.rank() - 1;
  const bool swapped =
      producer.op == Op::permute && producer.get<ir::AxisList>().axes[last - 1] == last;
  return swapped ? transposed(matmul(b, a)) : matmul(a, b);
}

Tensor norm_gradient(Tensor scaled, double epsilon, Tensor y, Tensor dy) {
  return inverse_rms(scaled, epsilon) * (dy - y * mean_of_rows(dy * y));
}

/// For the composites whose body is linear, or that only a second derivative meets.
Gradients through_body(const Backward& b) {
  // Fresh nodes stand for the inputs, so that each gets its own share even if two are the same.
  std::vector<Tensor> inputs;
  for (const Tensor& x : b.x) inputs.push_back(detach(x));
  return backpropagate(composite_body(b.node, inputs), b.dy, inputs);
}

Gradients attention_gradients(const Backward& b) {
  if (b.dy[1].defined()) return through_body(b);  // only a sink's gradient reads the logsumexp
  const auto& attention = b.node.get<ir::Attention>();
  std::vector inputs = {b.y[0], b.y[1], b.dy[0]};
  inputs.insert(inputs.end(), b.x.begin(), b.x.end());
  Gradients dx = Builder::of(b.x[0]).add_all(Op::attention_gradient, inputs, attention);
  dx.emplace_back();
  for (const Tensor& gradient : attention_option_gradients(inputs, attention))
    dx.push_back(gradient.defined() ? summed_to(gradient, b.x[dx.size()].shape()) : gradient);
  return dx;
}

/// The gradient by `rows[t u|1 k]`, from `other[t u|1 n]` and `matrices[e k n]`.
Tensor routed_back(const Tensor& rows, Tensor other, Tensor matrices, Tensor indices) {
  return Builder::of(rows).add(Op::expert_matmul, {other, matrices, indices},
                               ir::Experts{matrices.shape()[0], rows.shape()[1] == 1});
}

Gradients recurrence_gradients(const Backward& b) {
  std::vector<Tensor> inputs;
  inputs.reserve(2 + b.x.size());
  for (int i = 0; i < 2; ++i) inputs.push_back(b.dy[i].defined() ? b.dy[i] : full_like(b.y[i], 0));
  inputs.insert(inputs.end(), b.x.begin(), b.x.end());
  return Builder::of(b.x[0]).add_all(Op::recurrence_gradient, inputs, b.node.attributes);
}

Gradients from_known_gradients(Tensors inputs, Tensor dy) {
  Gradients dx(inputs.size());
  for (std::size_t x = 1; x < inputs.size(); x += 2) {
    Shape aligned = dy.shape();
    aligned.resize(inputs[x].rank(), 1);
    dx[x] = reshape(dy, aligned) * inputs[x + 1];
  }
  return dx;
}

}  // namespace

std::vector<Tensor> input_gradients(const Backward& backward) {
  const ir::Node& node = backward.node;
  const Tensors x = backward.x;
  const Tensor& y = backward.y[0];
  const Tensor& dy = backward.dy[0];
  const auto sibling = [&](Op op, std::initializer_list<Tensor> inputs) {
    return Builder::of(y).add(op, inputs, node.attributes);
  };
  switch (node.op) {
    case Op::scalar: return scalar_gradients(node.get<Scalar>(), x, y, dy);
    case Op::cast:
    case Op::barrier: return {dy};
    case Op::known_gradient: return from_known_gradients(x, dy);
    case Op::reshape: return {reshape(dy, x[0].shape())};
    case Op::expand: return {summed_to(dy, x[0].shape())};
    case Op::permute: return {permute(dy, inverse_permutation(node.get<ir::AxisList>().axes))};
    case Op::flip: return {sibling(Op::flip, {dy})};
    case Op::slice:
      return {
          Builder::of(y).add(Op::pad, {dy}, ir::Padding{node.get<ir::Lattice>(), x[0].shape()})};
    case Op::pad: return {Builder::of(y).add(Op::slice, {dy}, node.get<ir::Padding>().lattice)};
    case Op::concat: {
      const int axis = node.get<ir::AxisList>().axes[0];
      Shape sizes;
      for (const Tensor& piece : x) sizes.push_back(piece.shape()[axis]);
      return split(dy, sizes, axis);
    }
    case Op::gather: {
      Tensor zeros = literal(y, 0, {DType::f32, x[0].shape()});
      return {scatter_rows(zeros, x[1], dy, Combine::sum)};
    }
    case Op::scatter: return scatter_gradients(node.get<Combine>(), x, y, dy);
    case Op::reduce: return {reduce_gradient(node.get<ir::Reduction>(), x[0], y, dy)};
    case Op::matmul:
      return {product_shaped_like(x[0], dy, transposed(x[1])),
              product_shaped_like(x[1], transposed(dy), transposed(x[0]))};

    case Op::softmax: return {y * (dy - reduce_rows(dy * y, Combine::sum))};
    case Op::log_softmax: return {dy - exp(y) * reduce_rows(dy, Combine::sum)};
    // Not exp(x - y): far from 0, y has lost the digits that this needs.
    case Op::logsumexp: return {where(y == -INFINITY, 0, dy * softmax(x[0]))};
    case Op::cumsum: return {flip(sibling(Op::cumsum, {flip(dy, -1)}), -1)};
    case Op::rms_norm: return {norm_gradient(x[0], node.get<ir::Epsilon>().value, y, dy)};
    case Op::layer_norm:
      return {norm_gradient(x[0] - mean_of_rows(x[0]), node.get<ir::Epsilon>().value, y,
                            dy - mean_of_rows(dy))};
    case Op::cross_entropy: return {dy * (softmax(x[0]) - count_of(is_label(x[0], x[1])))};
    case Op::rope: return {sibling(Op::rope, {dy, -x[1]})};
    case Op::short_convolution: return short_convolution_gradients(x, dy);
    case Op::attention: return attention_gradients(backward);
    case Op::expert_matmul:
      return {routed_back(x[0], dy, transposed(x[1]), x[2]),
              sibling(Op::expert_weight_gradient, {x[0], dy, x[2]})};
    case Op::expert_weight_gradient:
      return {routed_back(x[0], x[1], transposed(dy), x[2]), routed_back(x[1], x[0], dy, x[2])};
    case Op::recurrence: return recurrence_gradients(backward);
    case Op::convolution:
      return {sibling(Op::transposed_convolution, {dy, x[1]}),
              sibling(Op::convolution_weight_gradient, {x[0], dy})};
    case Op::transposed_convolution:
      return {sibling(Op::convolution, {dy, x[1]}),
              sibling(Op::convolution_weight_gradient, {dy, x[0]})};
    case Op::convolution_weight_gradient:
      return {sibling(Op::transposed_convolution, {x[1], dy}),
              sibling(Op::convolution, {x[0], dy})};
    case Op::max_pool: return {sibling(Op::max_pool_gradient, {x[0], dy})};
    case Op::average_pool: return {sibling(Op::average_pool_gradient, {dy})};
    case Op::average_pool_gradient: return {sibling(Op::average_pool, {dy})};
    case Op::interpolate:
    case Op::attention_gradient:
    case Op::recurrence_gradient:
    case Op::max_pool_gradient: return through_body(backward);

    case Op::custom_gradient:  // it has no rule, since the graph holds its nodes
    case Op::input:
    case Op::literal:
    case Op::constant:
    case Op::iota:
    case Op::random:
    case Op::detach:
    case Op::checked_index:
    case Op::dequantize:
    case Op::argsort:
    case Op::argmax: break;
  }
  return {};
}

}  // namespace einloom

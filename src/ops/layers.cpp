// Layers over the last axis or over heads. windows.cpp has convolution and pooling.
#include <einloom/layers.h>

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "ops/primitives.h"

namespace einloom {
namespace {

using ir::Op;

/// `x * scale + bias`, where both have one value for each position along `axis`.
Tensor affine(const Call& call, Tensor x, int axis, Tensor scale, Tensor bias) {
  const auto aligned = [&](std::string_view what, const Tensor& vector) {
    if (vector.shape() != Shape{x.shape()[axis]}) {
      call.fail("the {} must be [{}], not {}", what, x.shape()[axis], to_text(vector));
    }
    Shape shape(x.rank(), 1);
    shape[axis] = x.shape()[axis];
    return reshape(vector.as(DType::f32), shape);
  };
  if (scale.defined()) x = x * aligned("scale", scale);
  return bias.defined() ? x + aligned("bias", bias) : x;
}

Tensor normalized(const Call& call, Op op, Tensor x, NormOptions options) {
  call.axis(x, -1);
  if (!(options.epsilon >= 0)) call.fail("epsilon is {}; it must be 0 or more", options.epsilon);
  return call.builder().add(op, {x.as(DType::f32)}, ir::Epsilon{options.epsilon});
}

}  // namespace

Tensor linear(Tensor x, Tensor weight, Tensor bias, Here here) {
  const Call call(x, "linear", here, weight, bias);
  call.check(weight);
  if (weight.rank() != 2 || x.rank() == 0 || x.shape().back() != weight.shape()[1]) {
    call.fail("x is [... in] and the weight [out in], but they are {} and {}", to_text(x),
              to_text(weight));
  }
  const DType dtype = result_type(call, x, {weight, bias});
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  Tensor rows = reshape(x.as(DType::f32), {element_count(shape), x.shape().back()});
  shape.push_back(weight.shape()[0]);
  return reshape(affine(call, matmul(rows, weight), 1, {}, bias), shape).as(dtype);
}

Tensor layer_norm(Tensor x, Tensor scale, Tensor bias, NormOptions options, Here here) {
  const Call call(x, "layer_norm", here, scale, bias, options.epsilon);
  const DType dtype = result_type(call, x, {scale, bias});
  return affine(call, normalized(call, Op::layer_norm, x, options), x.rank() - 1, scale, bias)
      .as(dtype);
}

Tensor rms_norm(Tensor x, Tensor scale, NormOptions options, Here here) {
  const Call call(x, "rms_norm", here, scale, options.epsilon);
  const DType dtype = result_type(call, x, {scale});
  return affine(call, normalized(call, Op::rms_norm, x, options), x.rank() - 1, scale, {})
      .as(dtype);
}

Tensor group_norm(Tensor x, WholeNumber groups, Tensor scale, Tensor bias, NormOptions options,
                  Here here) {
  const Call call(x, "group_norm", here, groups, scale, bias, options.epsilon);
  if (x.rank() < 2 || groups < 1 || x.shape()[1] % groups != 0) {
    call.fail("{} is not [b c spatial...] with channels that split into {} groups", to_text(x),
              groups);
  }
  const DType dtype = result_type(call, x, {scale, bias});
  const std::int64_t group_size = element_count(std::span(x.shape()).subspan(1)) / groups;
  Tensor rows = reshape(x, {x.shape()[0], groups, group_size});
  Tensor result = reshape(normalized(call, Op::layer_norm, rows, options), x.shape());
  return affine(call, result, 1, scale, bias).as(dtype);
}

Tensor rope(Tensor x, const RopeOptions& options, Here here) {
  const Call call(x, "rope", here, options.positions, options.base, options.dimensions,
                  options.interleaved, options.divisors);
  check_heads(call, "x", x);
  if (!(options.base > 0)) call.fail("the base is {}; it must be positive", options.base);
  Tensor positions =
      options.positions.defined() ? options.positions : positions_along(x, {x.shape()[1]}, 0);
  if (positions.rank() == 1) positions = reshape(positions, {1, positions.shape()[0]});
  for (double divisor : options.divisors) {
    if (!(divisor > 0)) call.fail("a divisor is {}; it must be positive", divisor);
  }
  ir::Rope rope{options.base, options.dimensions.value_or(x.shape()[3]), options.interleaved,
                options.divisors};
  if (options.divisors.size() == 1) {
    rope.divisors.assign(std::clamp<std::int64_t>(rope.dimensions, 0, x.shape()[3]) / 2,
                         options.divisors[0]);
  }
  return call.builder()
      .add(Op::rope, {x.as(DType::f32), positions}, rope)
      .as(float_type(x.dtype()));
}

Tensor dropout(Tensor x, double rate, Here here) {
  const Call call(x, "dropout", here, rate);
  if (!(rate >= 0 && rate <= 1)) call.fail("the rate is {}; it must be between 0 and 1", rate);
  if (rate == 0 || !call.builder().training()) return x.as(float_type(x.dtype()));
  Tensor kept = call.builder().random_uniform(x.shape()) >= rate;
  return where(kept, x * (rate < 1 ? 1 / (1 - rate) : 0.0), 0);
}

Tensor cross_entropy(Tensor logits, Tensor labels, Tensor mask, Here here) {
  const Call call(logits, "cross_entropy", here, labels, mask);
  call.check(labels);
  Shape per_row = labels.shape();
  per_row.push_back(logits.size(-1));
  if (labels.dtype() != DType::i32 || per_row != logits.shape()) {
    call.fail("logits [... classes] need one integer label for each row, but they are {} and {}",
              to_text(logits), to_text(labels));
  }
  per_row.back() = 1;
  if (mask.defined()) {
    call.check(mask);
    mask = expand(mask, labels.shape());
    labels = where(mask, labels, 0);
  }
  // The loss stays f32: a mean of many half-precision losses would lose its last digits.
  Tensor loss =
      call.builder().add(Op::cross_entropy, {logits.as(DType::f32), reshape(labels, per_row)});
  loss = reshape(loss, labels.shape());
  if (!mask.defined()) return loss;
  loss = where(mask, loss, 0);
  return is_float(mask.dtype()) ? loss * mask : loss;
}

}  // namespace einloom

#include "ir/op.h"

#include <cmath>
#include <utility>

#include "base/dtype.h"

namespace einloom::ir {

std::string_view name_of(Op op) {
  switch (op) {
    case Op::input: return "input";
    case Op::literal: return "literal";
    case Op::constant: return "constant";
    case Op::iota: return "iota";
    case Op::random: return "random";
    case Op::scalar: return "scalar";
    case Op::cast: return "cast";
    case Op::detach: return "detach";
    case Op::dequantize: return "dequantize";
    case Op::barrier: return "barrier";
    case Op::known_gradient: return "known_gradient";
    case Op::custom_gradient: return "custom_gradient";
    case Op::checked_index: return "checked_index";
    case Op::reshape: return "reshape";
    case Op::expand: return "expand";
    case Op::permute: return "permute";
    case Op::flip: return "flip";
    case Op::slice: return "slice";
    case Op::pad: return "pad";
    case Op::concat: return "concat";
    case Op::gather: return "gather";
    case Op::scatter: return "scatter";
    case Op::reduce: return "reduce";
    case Op::matmul: return "matmul";
    case Op::argsort: return "argsort";
    case Op::softmax: return "softmax";
    case Op::log_softmax: return "log_softmax";
    case Op::logsumexp: return "logsumexp";
    case Op::argmax: return "argmax";
    case Op::cumsum: return "cumsum";
    case Op::layer_norm: return "layer_norm";
    case Op::rms_norm: return "rms_norm";
    case Op::cross_entropy: return "cross_entropy";
    case Op::rope: return "rope";
    case Op::short_convolution: return "short_convolution";
    case Op::attention: return "attention";
    case Op::attention_gradient: return "attention_gradient";
    case Op::expert_matmul: return "expert_matmul";
    case Op::expert_weight_gradient: return "expert_weight_gradient";
    case Op::recurrence: return "recurrence";
    case Op::recurrence_gradient: return "recurrence_gradient";
    case Op::interpolate: return "interpolate";
    case Op::convolution: return "convolution";
    case Op::transposed_convolution: return "transposed_convolution";
    case Op::convolution_weight_gradient: return "convolution_weight_gradient";
    case Op::max_pool: return "max_pool";
    case Op::max_pool_gradient: return "max_pool_gradient";
    case Op::average_pool: return "average_pool";
    case Op::average_pool_gradient: break;
  }
  return "average_pool_gradient";
}

std::string_view name_of(Combine combine) {
  switch (combine) {
    case Combine::sum: return "sum";
    case Combine::product: return "product";
    case Combine::min: return "min";
    case Combine::max: return "max";
    case Combine::replace: break;
  }
  return "replace";
}

Scalar scalar_of(Combine combine) {
  if (combine == Combine::min) return Scalar::minimum;
  if (combine == Combine::max) return Scalar::maximum;
  return combine == Combine::product ? Scalar::multiply : Scalar::add;
}

double identity_of(Combine combine, DType dtype) {
  if (combine == Combine::min) return convert(INFINITY, dtype);
  if (combine == Combine::max) return convert(-INFINITY, dtype);
  return combine == Combine::product ? 1 : 0;
}

Attention::Slots Attention::slots(std::size_t inputs) const {
  int next = 4;
  const auto slot = [&](bool is_there) { return is_there ? next++ : 0; };
  const bool has_bias = std::cmp_greater(inputs, next + has_first_keys + has_sinks + has_slopes);
  return {slot(has_bias), slot(has_first_keys), slot(has_sinks), slot(has_slopes)};
}

Recurrence::Slots Recurrence::slots() const {
  int next = Slots::state + 1;
  const auto slot = [&](bool is_there) { return is_there ? next++ : 0; };
  return {slot(erases), slot(erases), slot(has_rates), slot(true)};
}

Shape Window::output() const {
  Shape output;
  for (std::size_t i = 0; i < input.size(); ++i) {
    const std::int64_t reach = (kernel[i] - 1) * dilation[i] + 1;
    output.push_back((input[i] + 2 * padding[i] - reach) / stride[i] + 1);
  }
  return output;
}

}  // namespace einloom::ir

#include "inspect/referee/precision.h"

#include <algorithm>
#include <cmath>

namespace einloom::inspect {
namespace {

// A step is several roundings wide, for the polynomials behind exp and sin.
constexpr Rounding f32_step = {0x1p-20, 0x1p-126};
constexpr Rounding f32_addition = {0x1p-22, 0x1p-126};
constexpr Rounding f16 = {0x1p-12, 0x1p-25};
constexpr Rounding bf16 = {0x1p-9, 0x1p-126};
// ARM's dot products add in f16, but in many lanes at once.
constexpr Rounding f16_lanes = {0x1p-14, 0x1p-25};

using ggml_ops::Accuracy;

bool asks_for(const Operation& operation, std::string_view parameter, Accuracy accuracy) {
  return operation.parameter(parameter) == static_cast<std::int32_t>(accuracy);
}

/// Of each addition in a product off the CPU.
Rounding device_addition(const Operation& operation) {
  if (asks_for(operation, "precision", Accuracy::f32)) return f32_addition;
  return asks_for(operation, "precision", Accuracy::bf16) ? bf16 : f16;
}

bool reads(const Operation& operation, ggml_type type) {
  return std::ranges::count(operation.sources, type, &View::type) > 0;
}

/// Back ends bring the other factor to the type of the weights, or to 8 bits if those are
/// quantized. Off the CPU even f32 factors may become f16.
void allow_narrow_factors(const Operation& operation, int weights, int other,
                          Precision& precision) {
  const ggml_type type = operation.sources[weights].type();
  precision.factors = reads(operation, GGML_TYPE_BF16) ? bf16 : f16;
  precision.capped = true;
  if (traits_of(type).is_quantized && operation.op() != "OUT_PROD") {
    precision.quantized_source = other;
    precision.quantized_block = traits_of(type).blck_size == 256 ? 256 : 32;
  }
}

/// A node may let a device narrow source 1 further than the weights would. One that asks for more
/// is not held to it, since ggml's own CPU kernels do not read the request.
void allow_narrow_source(const Operation& operation, Precision& precision) {
  if (asks_for(operation, "source_precision", Accuracy::bf16)) precision.factors = bf16;
  const bool has_4_bits = asks_for(operation, "source_precision", Accuracy::q4);
  if (!has_4_bits && !asks_for(operation, "source_precision", Accuracy::q8)) return;
  precision.quantized_source = 1;
  precision.quantized_block = std::max<std::int64_t>(precision.quantized_block, 32);
  if (!has_4_bits) return;
  precision.quantized_steps = 3;  // the widest step of an FP4 is a third of its largest value
  precision.capped = false;
}

void allow_for_product(const Operation& operation, Precision& precision) {
  if (precision.on_host && operation.sources[0].type() == GGML_TYPE_F32) return;
  allow_narrow_factors(operation, 0, 1, precision);
  if (precision.on_host) {
    if (reads(operation, GGML_TYPE_F16)) precision.products = f16_lanes;
  } else {
    precision.products = device_addition(operation);
    allow_narrow_source(operation, precision);
  }
}

void allow_for_attention(const Operation& operation, Precision& precision) {
  allow_narrow_factors(operation, 1, 0, precision);
  precision.products = f16;
  precision.drifts = true;  // the weights have one sign, and neighbouring values are alike
  precision.inner_products = precision.on_host ? f16_lanes : device_addition(operation);
}

}  // namespace

bool is_host(std::string_view device) { return device == "CPU" || device == "BLAS"; }

bool multiplies_matrices(std::string_view op) {
  const ggml_ops::Op* facts = ggml_ops::find_op(op);
  return facts != nullptr && facts->multiplies_matrices();
}

Precision precision_of(const Operation& operation, std::string_view device) {
  Precision precision{.exact = operation.facts().is_exact() && !sorts(operation.op()),
                      .on_host = is_host(device),
                      .step = f32_step,
                      .sums = f32_addition,
                      .products = f32_addition,
                      .inner_products = f32_addition};
  const auto narrow = [&](const Rounding& to) {
    if (to.relative > precision.result.relative) precision.sources = precision.result = to;
  };
  if (operation.result.type() == GGML_TYPE_BF16) narrow(bf16);
  if (operation.result.type() == GGML_TYPE_F16) narrow(f16);
  using enum ggml_ops::Kind;
  switch (operation.facts().kind) {
    case view:
    case custom:
    case retired:
    case copy:
    case patches:
    case movement:
    case sort:
    case arithmetic:
    case stepped: break;
    case tabulated: narrow(f16); break;
    case resampling:
      narrow(f16);
      precision.exact = (operation.parameter("mode") & 0xff) == GGML_SCALE_MODE_NEAREST;
      break;
    case angles: precision.capped = true; break;
    case running_sum: precision.step.relative *= std::sqrt(operation.result.size(0)); break;
    case recurrence:  // GPUs may work in chunks, with products of f16
      precision.capped = true;
      if (!precision.on_host) narrow(f16);
      break;
    case product:
    case convolution:
    case plain_product:
      if (device != "BLAS") allow_for_product(operation, precision);
      break;
    case scores:
      if (precision.on_host) break;
      allow_narrow_factors(operation, 1, 0, precision);
      precision.products = f16;
      break;
    case attention: allow_for_attention(operation, precision); break;
  }
  precision.inherits = std::ranges::any_of(operation.sources, &View::is_uncertain);
  if (precision.inherits) precision.exact = precision.capped = false;
  return precision;
}

}  // namespace einloom::inspect

#include "inspect/referee/precision.h"

#include <algorithm>
#include <cmath>
#include "base/text.h"

namespace einloom::inspect {
namespace {

// A step is several roundings wide, for the polynomials behind exp and sin.
constexpr Rounding f32_step = {0x1p-20, 0x1p-126};
constexpr Rounding f32_addition = {0x1p-22, 0x1p-126};
constexpr Rounding f16 = {0x1p-12, 0x1p-25};
constexpr Rounding bf16 = {0x1p-9, 0x1p-126};
// ARM's dot products add in f16, but in many lanes at once.
constexpr Rounding f16_lanes = {0x1p-14, 0x1p-25};

constexpr std::string_view moving_ops[] = {
    "DUP",   "CPY", "CONT", "REPEAT", "CONCAT",         "SET",  "GET_ROWS",      "SET_ROWS",
    "DIAG",  "TRI", "FILL", "PAD",    "PAD_REFLECT_1D", "ROLL", "DIAG_MASK_INF", "DIAG_MASK_ZERO",
    "IM2COL"};
constexpr std::string_view product_ops[] = {"MUL_MAT",   "MUL_MAT_ID",        "OUT_PROD",
                                            "CONV_2D",   "CONV_TRANSPOSE_1D", "CONV_TRANSPOSE_2D",
                                            "CONV_2D_DW"};
// The CPU looks these up in tables of f16.
constexpr std::string_view tabulated_ops[] = {"GELU", "GELU_QUICK", "GEGLU", "GEGLU_QUICK"};

bool only_moves(const Operation& operation) {
  const bool picks_nearest = operation.op == "UPSCALE" && (operation.parameters[0] & 0xff) == 0;
  return picks_nearest || is_among(moving_ops, operation.op);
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
  if (ggml_is_quantized(type) && operation.op != "OUT_PROD") {
    precision.quantized_source = other;
    precision.quantized_block = ggml_blck_size(type) == 256 ? 256 : 32;
  }
}

void allow_for_product(const Operation& operation, Precision& precision) {
  if (precision.on_host && operation.sources[0].type() == GGML_TYPE_F32) return;
  allow_narrow_factors(operation, 0, 1, precision);
  if (precision.on_host) {
    if (reads(operation, GGML_TYPE_F16)) precision.products = f16_lanes;
  } else if (operation.op != "MUL_MAT" || operation.parameters[0] != GGML_PREC_F32) {
    precision.products = f16;
  }
}

void allow_for_attention(const Operation& operation, Precision& precision) {
  allow_narrow_factors(operation, 1, 0, precision);
  precision.products = f16;
  precision.drifts = true;  // the weights have one sign, and neighbouring values are alike
  if (precision.on_host) {
    precision.inner_products = f16_lanes;
  } else if (operation.parameters[3] != GGML_PREC_F32) {
    precision.inner_products = f16;
  }
}

}  // namespace

bool is_host(std::string_view device) { return device == "CPU" || device == "BLAS"; }

bool multiplies_matrices(std::string_view op) {
  return op == "FLASH_ATTN_EXT" || is_among(product_ops, op);
}

Precision precision_of(const Operation& operation, std::string_view device) {
  Precision precision{.exact = only_moves(operation),
                      .on_host = is_host(device),
                      .step = f32_step,
                      .sums = f32_addition,
                      .products = f32_addition,
                      .inner_products = f32_addition};
  const std::string& op = operation.op;
  const ggml_type type = operation.result.type();
  if (type == GGML_TYPE_BF16) {
    precision.sources = precision.result = bf16;
  } else if (type == GGML_TYPE_F16 || is_among(tabulated_ops, op) || op == "UPSCALE") {
    precision.sources = precision.result = f16;
  }
  if (op == "FLASH_ATTN_EXT") allow_for_attention(operation, precision);
  if (is_among(product_ops, op) && device != "BLAS") allow_for_product(operation, precision);
  // The rounding of an angle grows with the position, without limit.
  if (op == "ROPE" || op == "ROPE_BACK" || op == "TIMESTEP_EMBEDDING") precision.capped = true;
  // The rule adds in a tree, and kernels may add in a row.
  if (op == "CUMSUM") precision.step.relative *= std::sqrt(operation.result.size(0));
  precision.inherits = std::ranges::any_of(operation.sources, &View::is_uncertain);
  if (precision.inherits) precision.exact = precision.capped = false;
  return precision;
}

}  // namespace einloom::inspect

#include "inspect/diff/noise.h"

#include <algorithm>
#include <cmath>

#include "inspect/diff/ancestry.h"
#include "inspect/diff/distance.h"
#include "inspect/referee/precision.h"

namespace einloom::inspect {
namespace {

using capture::TensorRecord;

/// An error is a jump if it is this many times the noise before it, or this much more.
constexpr double jump_factor = 10;
constexpr double jump_step = 0.5;
/// Small jumps add up, so a result has a limit of its own.
constexpr double largest_growth = 25;

constexpr double f32_error = 2e-6;
constexpr double f16_error = 5e-4;
constexpr double bf16_error = 4e-3;
/// Of fused attention, which adds many terms of one sign in f16.
constexpr double attention_error = 4e-3;
/// Of a product whose activations are rounded to 8 bits.
constexpr double quantized_product_error = 1e-2;

double storage_error(const TensorRecord& tensor) {
  if (tensor.block_elements == 1) return rounding_error(tensor.type);
  const double bits = 8.0 * static_cast<double>(tensor.block_bytes) / tensor.block_elements;
  return 2 * std::exp2(-bits);
}

View shape_of(const TensorRecord& tensor) {
  return find_type(tensor) ? View(tensor, nullptr) : View();
}

double op_error(const capture::GraphRecord& graph, const capture::NodeRecord& node) {
  const TensorRecord& tensor = graph.tensors[node.tensor];
  Operation operation{&graph, &tensor, {}, shape_of(tensor)};
  for (const int source : tensor.sources) {
    operation.sources.push_back(source == capture::none ? View() : shape_of(graph.tensors[source]));
  }
  // `precision_of` looks at the types of a product's factors.
  const bool has_factors = operation.has(0) && operation.has(1);
  if (!has_factors && tensor.op != "UNARY" && tensor.op != "GLU") return storage_error(tensor);
  if (!has_factors) operation.sources.assign(2, View(TensorRecord(), nullptr));
  const Precision precision = precision_of(operation, node.device);
  return std::max({storage_error(tensor), 2 * precision.factors.relative,
                   2 * precision.result.relative, 4 * precision.products.relative,
                   precision.drifts ? attention_error : 0,
                   precision.quantized_source >= 0 ? quantized_product_error : 0});
}

}  // namespace

double allowed_error(double noise) { return std::min(jump_factor * noise, noise + jump_step); }

double allowed_in_result(double rounding) {
  return std::max(largest_growth * rounding, close_error);
}

double rounding_error(std::string_view type) {
  return type == "f16" ? f16_error : type == "bf16" ? bf16_error : f32_error;
}

double allowed_storage_error(const TensorRecord& tensor) {
  return allowed_error(storage_error(tensor));
}

Noise::Noise(const capture::GraphRecord& graph, double carried) : graph_(graph) {
  levels_.reserve(graph.tensors.size());
  for (const TensorRecord& tensor : graph.tensors) {
    levels_.push_back({is_weight(graph, tensor) ? 0 : carried, storage_error(tensor)});
  }
}

void Noise::advance_to(int node) {
  while (passed_ <= node) pass_through(passed_++);
}

void Noise::pass_through(int node) {
  const int result = graph_.nodes[node].tensor;
  const TensorRecord& tensor = graph_.tensors[result];
  Level level{.assumed = computes_nothing(tensor) ? 0 : op_error(graph_, graph_.nodes[node])};
  for (const int source : tensor.sources) {
    if (source == capture::none || source == result) continue;
    const Level& inherited = levels_[original_of(graph_, source)];
    level.measured = std::max(level.measured, inherited.measured);
    level.assumed = std::max(level.assumed, inherited.assumed);
  }
  levels_[result] = level;
  coarsest_rounding_ = std::max(coarsest_rounding_, level.assumed);
}

void Noise::settle(int tensor, double error) {
  Level& level = levels_[original_of(graph_, tensor)];
  level = {std::max(level.measured, error), 0};
}

double Noise::at(int tensor) const {
  const Level& level = levels_[original_of(graph_, tensor)];
  return std::max({level.measured, level.assumed, f32_error});
}

}  // namespace einloom::inspect

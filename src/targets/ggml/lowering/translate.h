// From a graph to ggml tensors.
#pragma once

#include <functional>

#include "ir/graph.h"
#include "targets/ggml/value.h"

namespace einloom::ggml_target {

/// Where a graph's data comes from.
struct Sources {
  /// For each of `Graph::inputs`. A quantized one is the value that `dequantize` gives.
  std::vector<Value> inputs;
  /// A tensor of `type` that holds the array. Without it, nodes compute small constants.
  std::function<ggml_tensor*(const Array& array, ggml_type type, const Shape& shape)> upload;
  /// Whether the indices of a `gather` or `scatter` are known to be in range and, for a scatter,
  /// distinct. Without it, nodes guard against both.
  std::function<bool(const ir::Node& node)> has_safe_indices;
};

/// A traced graph as `translate` takes it: simplified, and with only composites for which
/// `has_kernel` holds. For an export, batch norms become part of their convolutions' weights.
ir::Graph lowered(const ir::Graph& traced, const Dialect& dialect);

/// The values of `graph.roots()`. A root without elements has no base. An input that the graph
/// updates may be changed in place.
std::vector<Value> translate(const ir::Graph& graph, Emitter& emitter, const Sources& sources);

}  // namespace einloom::ggml_target

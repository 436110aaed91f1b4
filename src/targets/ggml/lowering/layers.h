// The composites that ggml has kernels for. Contracts are those of ir/op.h.
#pragma once

#include "ir/graph.h"
#include "targets/ggml/value.h"

namespace einloom::ggml_target {

/// Whether `node` is one of them.
bool has_kernel(const ir::Graph& graph, const ir::Node& node);

Value softmax(const Value& x);
Value cumsum(const Value& x);
Value rms_norm(const Value& x, double epsilon);
Value layer_norm(const Value& x, double epsilon);
Value rope(const Value& x, const Value& positions, const ir::Rope& rope);

/// Only the first result: the gradient computes the softmax anew, which lets both share it.
Value attention(std::span<const Value> inputs, const ir::Attention& attention, bool has_gradient);
std::vector<Value> attention_gradient(std::span<const Value> inputs,
                                      const ir::Attention& attention);

}  // namespace einloom::ggml_target

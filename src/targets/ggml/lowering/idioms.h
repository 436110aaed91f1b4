// Functions that the graph spells in several nodes, and that ggml has one kernel for. Those kernels
// keep neither NaN nor the last digits as the nodes would, so only an export takes them.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"
#include "targets/ggml/value.h"

namespace einloom::ggml_target {

/// The result of `node`, if it ends such a function. `lookup` gives the values of earlier nodes.
std::optional<Value> as_idiom(const ir::Graph& graph, const ir::Node& node,
                              const std::function<Value(ir::Value)>& lookup);

}  // namespace einloom::ggml_target

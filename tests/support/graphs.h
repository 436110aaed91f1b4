// Tracing a function without a device, and evaluating its graph in float64.
#pragma once

#include <einloom/program.h>

#include "ir/graph.h"
#include "targets/reference/evaluate.h"

namespace einloom::testing {

using reference::Values;

/// The graph of `function` on arguments of these types, before any pass.
ir::Graph traced(const Traced<Outputs>& function, const std::vector<Type>& arguments = {},
                 bool training = false);

/// `graph` with every composite replaced by its body, as `reference::evaluate` needs it.
ir::Graph primitives_of(const ir::Graph& graph);

/// The values that the weights and state of `graph` have in new `Weights`.
std::vector<Values> first_values(const ir::Graph& graph);

}  // namespace einloom::testing

#pragma once

#include <functional>

#include "ir/graph.h"

namespace einloom {

/// Whether a target has a kernel for the composite `node`, whose inputs are values of `graph`.
using Accepts = std::function<bool(const ir::Graph& graph, const ir::Node& node)>;

/// Replaces each composite that the target declines with its body, recursively, as well as each
/// that has an empty input. Run after differentiation, which would otherwise miss the composite's
/// own gradient.
ir::Graph decompose(ir::Graph graph, const Accepts& accepts);

}  // namespace einloom

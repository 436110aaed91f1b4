#pragma once

#include "ir/graph.h"

namespace einloom {

/// Whether a target can give the result of `op` as a view of its input.
bool only_rearranges(ir::Op op);

/// Merges equal nodes, drops unused ones, `detach` and every mark but `barrier`, and collapses
/// chains of movement. No value changes by a bit. Apart from inputs and composites, only literals
/// are left with no elements, and no other node reads one.
ir::Graph simplify(const ir::Graph& graph);

/// Only drops the nodes that no output or update needs.
ir::Graph without_unused_nodes(const ir::Graph& graph);

}  // namespace einloom

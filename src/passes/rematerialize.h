#pragma once

#include "ir/graph.h"

namespace einloom {

/// Where an elementwise result would wait long for its next use, and its operands are kept until
/// then anyway, computes it again there. That covers the activations and scaled norms that a
/// backward pass reads. It costs some time, so the graph stays as it is unless the results that no
/// longer wait add up to `least_saving` bytes. No value changes.
ir::Graph rematerialize(ir::Graph graph, std::size_t least_saving = 64 << 20);

}  // namespace einloom

// Telling the programs on which correct f32 devices agree from those on which they need not.
#pragma once

#include "support/graphs.h"

namespace einloom::testing {

/// Whether rounding errors have little effect on the results of `graph` at `inputs`. It runs the
/// graph with errors far larger than f32's in every op that rounds, and requires that no
/// comparison or index changes, that no value leaves the range of f32, and that the results move
/// by no more than a few such errors.
bool is_well_conditioned(const ir::Graph& graph, const std::vector<Values>& inputs);

}  // namespace einloom::testing

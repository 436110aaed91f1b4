#pragma once

#include "ir/graph.h"

namespace einloom {

/// Moves the factors and terms that follow a convolution, as those of a batch norm, into its weight
/// and one bias, where they depend only on weights. That changes the rounding, and pays only if
/// what depends only on weights is then computed once. `graph` is simplified.
ir::Graph fold_channel_scales(const ir::Graph& graph);

}  // namespace einloom

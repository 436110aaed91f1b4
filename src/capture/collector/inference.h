// What ggml does not say about a graph, but its names and values show.
#pragma once

#include "capture/records.h"

namespace einloom::capture {

/// Puts tensors with names such as "attn_norm-3" or "blk.3.attn_q.weight" in the group "layer 3",
/// and with them the nodes up to the next such name. Does nothing to a graph that has groups.
void infer_layers(GraphRecord& graph);

/// Sets `copy_of` for the scheduler's copies of nodes.
void infer_copies(GraphRecord& graph);

}  // namespace einloom::capture

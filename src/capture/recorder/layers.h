// ggml has no layers, but a graph's names show them.
#pragma once

#include "capture/records.h"

namespace einloom::capture {

/// Puts tensors with names such as "attn_norm-3" or "blk.3.attn_q.weight" in the group "layer 3",
/// and with them the nodes up to the next such name. If no node has one, each that reads such a
/// weight stands for it. Does nothing to a graph that has groups.
void infer_layers(GraphRecord& graph);

}  // namespace einloom::capture

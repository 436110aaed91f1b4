// What ggml does not say about a graph, but its names and values show.
#pragma once

#include "capture/records.h"

namespace einloom::capture {

/// Sets `copy_of` for the scheduler's copies of nodes.
void infer_copies(GraphRecord& graph);

}  // namespace einloom::capture

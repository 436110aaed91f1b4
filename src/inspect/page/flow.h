// Which node of a graph feeds which.
#pragma once

#include "capture/records.h"

namespace einloom::inspect::page {

/// For each tensor, the node that computes it, or `capture::none` for a leaf. A scheduler's copy
/// counts as its original.
std::vector<int> find_producers(const capture::GraphRecord& graph);

/// For each node, the earlier nodes whose results it reads, each once.
using Dependencies = std::vector<std::vector<int>>;

/// Includes the last node that wrote into a source, as SET_ROWS does into a cache.
Dependencies find_dependencies(const capture::GraphRecord& graph);

}  // namespace einloom::inspect::page

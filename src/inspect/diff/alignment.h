// Which node of one graph corresponds to which of another.
#pragma once

#include "capture/records.h"

namespace einloom::inspect {

/// Whether a node has a result of its own to compare.
bool computes_values(const capture::GraphRecord& graph, const capture::NodeRecord& node);

std::int64_t count_computing_nodes(const capture::GraphRecord& graph);

/// For each node of `a`, the node of `b` that computes the same tensor, or `none`. Nodes pair by
/// their shape and by what they read, so either graph may have another order, other names, more
/// copies and views, or several ops where the other has one. It takes linear time.
std::vector<int> align(const capture::GraphRecord& a, const capture::GraphRecord& b);

/// Whether the `partners` that `align` gave cover at least half the ops of each graph.
bool correspond(const capture::GraphRecord& a, const capture::GraphRecord& b,
                std::span<const int> partners);

}  // namespace einloom::inspect

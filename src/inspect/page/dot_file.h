// A graph in Graphviz's language.
#pragma once

#include "capture/ranges.h"
#include "capture/records.h"
#include "storage/output.h"

namespace einloom::inspect::page {

/// The nodes in the range with their sources, and a cluster for each group.
std::string to_dot(const capture::GraphRecord& graph, capture::Range nodes);

extern const OutputKind dot_output;

}  // namespace einloom::inspect::page

// The graph as readable text.
#pragma once

#include <string>

#include "ir/graph.h"

namespace einloom::ir {

/// What a node computes: "exp" and "sum" rather than "scalar" and "reduce".
std::string_view name_of(const Node& node);

/// One line, as `%7 = sum %6 axes=[1] : f32[32 1]`.
std::string to_text(const Graph& graph, NodeId id);

/// A line for each node, with its site and group wherever they change, then outputs and updates.
std::string to_text(const Graph& graph);

}  // namespace einloom::ir

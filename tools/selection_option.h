// --layers and --ops.
#pragma once

#include "capture/selection.h"
#include "verbs.h"

namespace einloom::tools {

/// For every --graphs.
inline constexpr const char* graphs_help = "Only these graphs, counted from 0: 3, 3-5, 3- or last";

/// Parsing throws for a malformed list, and for an op that the table of ops lacks.
void add_selection_options(CLI::App& verb, capture::Selection& selection);

}  // namespace einloom::tools

// The C functions that add an export's nodes to a graph: one for each kind of group, and
// `build_NAME` for each exported function.
#pragma once

#include "export/c/interface.h"
#include "export/c/scopes.h"
#include "export/c/structs.h"

namespace einloom::exporting {

/// `scopes` are those of each function.
std::string builder_functions(std::span<const SizedFunction> functions,
                              std::span<const std::vector<Scope>> scopes,
                              const Interface& interface, const WeightStructs& structs);

}  // namespace einloom::exporting

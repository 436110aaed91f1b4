// Cutting an op into pieces that are judged alone.
#pragma once

#include "inspect/referee/operation.h"

namespace einloom::inspect {

/// Small operations whose results together are that of `whole`, so that a large op fits the cache
/// in float64 and spreads over the cores. Rows that an index picks are picked here, which saves
/// decoding the rest of a table. `whole` has a result and no stray index.
std::vector<Operation> split_into_parts(const Operation& whole);

}  // namespace einloom::inspect

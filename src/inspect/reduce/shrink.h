// Making a case smaller for as long as it fails.
#pragma once

#include "inspect/runs/examiner.h"

namespace einloom::inspect {

/// Leaves out nodes of `known`, which is still as it was cut from `graph`.
void drop_nodes(Case& known, Examiner& examiner, const capture::Reader& reader,
                const capture::GraphRecord& graph);

/// Shortens its axes, at either end.
void shrink_tensors(Case& known, Examiner& examiner);

}  // namespace einloom::inspect

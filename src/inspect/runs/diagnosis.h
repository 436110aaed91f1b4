// Finding out by experiment what a fault depends on.
#pragma once

#include "inspect/runs/examiner.h"

namespace einloom::inspect {

/// Drops the conditions that `known` does not need, and all overlaps but one if that suffices.
/// Returns what is left: nothing for a node that fails alone.
std::vector<Cause> find_conditions(Case& known, Examiner& examiner);

/// Whether elements were never written or overflow an f16, and from which sizes on it fails, or
/// that it needs certain values.
std::vector<Cause> find_triggers(const Case& known, Examiner& examiner);

/// Makes each input contiguous, if the fault stays.
void straighten_inputs(Case& known, Examiner& examiner);

/// Enters the failure and the run of `known` in the finding of the node that fails.
void describe_failure(const Case& known, Finding& finding);

}  // namespace einloom::inspect

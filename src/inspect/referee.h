// Judging a result against float64.
#pragma once

#include "inspect/comparison.h"
#include "inspect/precision.h"

namespace einloom::inspect {

/// Compares the result of `part`, which has a rule, with the reference's. Throws `Unfit` if the
/// reference would need too much memory.
Comparison judge(const Operation& part, const Precision& precision);

/// Makes the largest excused error a wrong one, if it is past the cap of `precision`. `whole` is
/// the merged comparison of all parts.
void apply_cap(Comparison& whole, const Precision& precision);

/// Compares a result with `trusted`, allowing `share` of that one's largest magnitude.
Comparison judge_against(const View& result, const View& trusted, double share);

}  // namespace einloom::inspect

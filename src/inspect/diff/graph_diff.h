// Comparing one graph of a capture with one of another.
#pragma once

#include "inspect/diff/diff_report.h"
#include "inspect/diff/pair_judge.h"

namespace einloom::inspect {

/// Adds to `report`, and returns the errors by layer.
std::vector<LayerError> diff_graphs(RunGraph a, RunGraph b, PairJudge& judge, DiffReport& report);

}  // namespace einloom::inspect

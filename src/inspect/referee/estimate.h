// Running a graph on the reference while following how far rounding could move each element.
#pragma once

#include "inspect/referee/precision.h"

namespace einloom::inspect {

struct Estimate {
  Values values;
  /// Of each element under the roundings so far, taken as independent. Empty if all are exact.
  Values variances;
};

/// The first output of `graph`, which has no composites. Because the error is carried through the
/// op's own steps, cancellation, long sums and large angles widen it just where they occur.
Estimate estimate(const ir::Graph& graph, std::vector<Estimate> inputs, const Precision& precision);

}  // namespace einloom::inspect

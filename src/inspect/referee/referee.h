// Judging a result against float64.
#pragma once

#include "inspect/referee/comparison.h"
#include "inspect/referee/precision.h"

namespace einloom::inspect {

/// What the reference says of each element of a result, in logical order.
struct Expectation {
  Values values;
  /// How far off a right result may be. NaN where any value passes.
  Values allowed;
  /// The standard deviation of a right result. Empty if it is exact.
  Values deviations;
};

/// Compares the result of `part` with the reference's, which it keeps in `expectation` if there is
/// one. Throws `Unfit` if the reference would need too much memory.
Comparison judge(const Operation& part, const Precision& precision,
                 Expectation* expectation = nullptr);

/// Makes the largest excused error a wrong one, if it is past the cap of `precision`. `whole` is
/// the merged comparison of all parts.
void apply_cap(Comparison& whole, const Precision& precision);

/// The largest magnitude among the finite values, or 0.
double largest_finite(std::span<const double> values);

}  // namespace einloom::inspect

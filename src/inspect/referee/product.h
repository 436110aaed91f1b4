// Matrix products in float64, where most of a check's arithmetic is.
#pragma once

#include "base/shape.h"
#include "inspect/referee/vectors.h"

namespace einloom::inspect {

/// As the reference's `matmul`: `left[batch... m k]` by `right[batch... n k]` gives a result of
/// `shape`, which is `[batch... m n]`.
std::vector<double> matrix_product(std::span<const double> left, std::span<const double> right,
                                   const Shape& shape, int lanes = widest_lanes());

}  // namespace einloom::inspect

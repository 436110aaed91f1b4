// Changing the inputs of an excerpt, to see whether it still fails.
#pragma once

#include "inspect/runs/axes.h"

namespace einloom::inspect {

/// With only `count` places of `axis`, from `start` on. Both are multiples of its unit. Indices
/// that would point past the end are replaced. Empty if an op does not take the new shapes.
std::optional<Excerpt> sliced(const Excerpt& excerpt, const Axis& axis, std::int64_t start,
                              std::int64_t count);

/// With contiguous inputs in place of the views of one stand-in. Empty if a node makes another view
/// of them.
std::optional<Excerpt> without_views(const Excerpt& excerpt, int stand_in);

/// With the elements of an input multiplied. Its type is f32, f16 or bf16.
Excerpt scaled(Excerpt excerpt, int tensor, double factor);

}  // namespace einloom::inspect

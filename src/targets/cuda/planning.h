// The plan for a GPU: the usual stages, with some of its own between them.
#pragma once

#include <einloom/device.h>

#include "plan/plan.h"

namespace einloom::cuda {

/// It has no arena yet. A `matmul` may have a third input, which it adds to its result: either a
/// row that repeats, or a matrix that lies as the result does.
plan::Plan plan_for(const ir::Graph& graph, ComputePrecision precision);

/// Has products, convolutions and attention read and write bf16. Loops and other calls convert as
/// they load and store. It runs on a fused plan, before any work is done in place.
void narrow_to_bf16(plan::Plan& plan);

}  // namespace einloom::cuda

// What a training step needs of a device's memory, worked out before anything is allocated.
#pragma once

#include "train/step/step_graph.h"

namespace einloom {

/// For `task` on such a batch, and for the optimizer after it. `slots` is what the trainer has
/// already.
MemoryNeed memory_need(const Recipe& recipe, Task task, std::span<const Type> batch,
                       const Store& slots);

/// Throws, with the sizes and what to try, unless the traced graph fits.
void check_memory(const ir::Graph& traced, const Store& weights, const Store& slots);

}  // namespace einloom

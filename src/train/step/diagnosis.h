// Finding where a loss stopped being finite.
#pragma once

#include "runtime/compiled.h"
#include "train/step/step_graph.h"

namespace einloom {

/// Runs the step again on its device, with no updates and with every node watched, and says in
/// words which node first made the NaN or infinity that reached the loss, or else the gradients'
/// norm. `feed` gives the new program the batch and the random key.
std::string find_non_finite(const Recipe& recipe, Task task, std::span<const Type> batch,
                            const Compiled::Locate& locate,
                            const std::function<void(Compiled&)>& feed);

}  // namespace einloom

// State that a loaded file lacks. A cache starts from its initial value, but a misspelt
// running mean must not.
#pragma once

#include "runtime/store.h"
#include "storage/tensor_file.h"

namespace einloom {

/// Before the states of a finished trace are created: throws if one should have come from the file.
void check_new_states(Store& store, const ir::Graph& traced);

/// Before a load of `tensors`: the same for the states that still go back to their initial values.
void check_existing_states(const Store& store, const CompleteFile& file,
                           std::span<const FileTensor> tensors);

}  // namespace einloom

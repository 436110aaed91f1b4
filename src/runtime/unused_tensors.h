// Comparing what was loaded with what the model uses, so that a port's mistakes do not pass.
//
// Several programs may share the weights, so only their end shows that a layer is unused. But no
// program has a reason to take a layer's weight and leave its bias to the next: that is an error.
#pragma once

#include "runtime/store.h"
#include "storage/tensor_file.h"

namespace einloom {

/// Whether a loaded tensor counts at all. Integers are counters and tables of positions, as
/// PyTorch's `num_batches_tracked` and `position_ids`.
bool expects_use(const TensorInfo& tensor, const LoadOptions& options);

/// For a finished trace, before its weights are created. Throws if `results` or its updates need a
/// weight that the file lacks, or only part of a loaded layer. Otherwise it notes what they need.
void check_loaded_weights(Store& store, const ir::Graph& traced, std::vector<ir::Value> results);

/// Before a load of `tensors`: the same for the programs that are compiled already.
void check_has_every_weight(const Store& store, const CompleteFile& file,
                            std::span<const FileTensor> tensors);
void check_whole_layers(const Store& store, const std::string& path,
                        std::span<const FileTensor> tensors, const LoadOptions& options);

/// Sorted.
std::vector<std::string> unused_names(const Store& store);
/// For the end of the store's life.
void warn_of_unused(const Store& store);

}  // namespace einloom

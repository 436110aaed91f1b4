// A trainer's state in a file. docs/checkpoints.md has the format.
#pragma once

#include "storage/tensor_file.h"
#include "train/step/stepper.h"

namespace einloom {

/// Refuses, and leaves the old file, if a trained weight or a slot is not finite.
void save_checkpoint(const std::string& path, const Stepper& stepper, Metadata more);

/// Sees a checkpoint that fits the trainer, before anything changes. It may throw.
using Approve = std::function<void(const TensorFile&, const Counters&)>;

/// All or nothing.
void load_checkpoint(const std::string& path, Stepper& stepper, const Approve& approve);

/// Whether this tensor belongs to LoRA's base, of which a checkpoint has only fingerprints.
bool is_left_out(const Stepper& stepper, const std::string& name, const Store::Entry& entry);

inline constexpr std::int64_t largest_count = std::int64_t{1} << 53;
/// Throws unless the key's value is from 0 to `largest_count`.
std::int64_t read_count(const TensorFile& file, const char* name);

}  // namespace einloom

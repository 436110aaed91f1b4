// A trainer's state in a file. docs/checkpoints.md has the format.
#pragma once

#include "train/stepper.h"

namespace einloom {

/// What must be the same for a run to resume: texts, by the name of the option.
using RunPlan = std::map<std::string, std::string>;

/// How far `fit` has come.
struct RunPosition {
  std::int64_t steps = 0;
  std::vector<EpochReport> finished;
  EpochReport current;  // the count of its training results is the position in the data
};

struct RunRecord {
  RunPlan plan;
  RunPosition position;
};

/// Refuses, and leaves the old file, if a trained weight or a slot is not finite.
void save_checkpoint(const std::string& path, const Stepper& stepper, const RunRecord* run);

/// All or nothing. With a `run`, the file must have its plan, and gives it its position.
void load_checkpoint(const std::string& path, Stepper& stepper, RunRecord* run);

}  // namespace einloom

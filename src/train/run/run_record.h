// What `fit` adds to a checkpoint: how far the run has come, and what makes it this run.
#pragma once

#include "storage/tensor_file.h"
#include "train/step/stepper.h"

namespace einloom {

/// What must be the same for a run to resume: texts, by the name of the option.
using RunPlan = std::map<std::string, std::string>;

/// How far `fit` has come.
struct RunPosition {
  std::int64_t steps = 0;
  std::vector<EpochReport> finished;
  EpochReport current;  // the count of its training results is the position in the data
};

/// A checkpoint may lack any of these, and is then taken to match.
struct RunIdentity {
  std::string model;                           // the fingerprint of the loss
  std::map<std::string, std::string> weights;  // before the first step
  std::vector<std::int64_t> sampled_steps;     // at which the schedules were read
  std::map<std::string, double> hyper_parameters;
};

struct RunRecord {
  RunPlan plan;
  RunPosition position;
  RunIdentity identity;
};

/// For `RunIdentity`.
std::map<std::string, std::string> describe_first_weights(const Stepper& stepper);
std::map<std::string, double> hyper_parameters_of(const Stepper& stepper,
                                                  std::span<const std::int64_t> steps);

Metadata describe_run(const RunRecord& run);

/// The run in a checkpoint. Throws unless it has this plan.
RunRecord read_run(const TensorFile& file, const RunPlan& plan);

/// Each throws, with the name of the file, if `stored` and the program differ in this.
void check_same_model(const TensorFile& file, const RunIdentity& stored, const RunIdentity& ours);
void check_same_hyper_parameters(const TensorFile& file, const RunIdentity& stored,
                                 const Stepper& stepper);

[[noreturn]] void fail_other_run(const TensorFile& file, std::string_view name,
                                 std::string_view theirs, std::string_view ours);

}  // namespace einloom

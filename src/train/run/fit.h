// A whole training run.
#pragma once

#include "train/step/stepper.h"

namespace einloom {

/// What `Trainer::fit` does.
std::vector<EpochReport> run_fit(Stepper& stepper, const Dataset& data, const FitOptions& options);

}  // namespace einloom

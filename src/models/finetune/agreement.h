// The check before each run: that einloom computes what llama.cpp does, on the run's own data.
#pragma once

#include <einloom/weights.h>

#include "models/finetune/data/example.h"
#include "models/finetune/graph/language_model.h"

namespace einloom::models {

/// docs/finetuning.md defines the error and derives the tolerance.
struct Agreement {
  double error = 0, tolerance = 0;
  /// Whether a sequence gets the same logits behind another in its row.
  bool packs = false;
};

/// `weights` are the base's, on a device of that `precision`. Throws if the error is past the
/// tolerance, unless it helps to make the model literal.
Agreement check_agreement(LanguageModel& model, const Weights& weights,
                          std::span<const Example> examples, int threads,
                          ComputePrecision precision = ComputePrecision::f32);

}  // namespace einloom::models

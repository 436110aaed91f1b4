// The steps of a run, with validation and checkpoints.
#pragma once

#include "models/finetune/monitor.h"
#include "models/finetune/plan.h"
#include "models/finetune/run_files.h"
#include "train/step/stepper.h"

namespace einloom::models {

/// It takes the place of `Trainer::fit`, whose batches all have one shape.
class Training {
 public:
  /// All these must outlive it.
  Training(Stepper& stepper, Plan& plan, const Layout& layout, std::span<const Example> validation);

  /// Nothing without validation data.
  std::optional<Score> validate();
  /// From the time of the forward passes so far, or else of one.
  double expected_seconds();

  /// Returns to the checkpoint.
  void resume(const RunFiles& files);
  /// Trains to the end, and then returns to the best state, or until a signal comes. It calls
  /// `after_checkpoint` in the leading process. It fills in what `report` says of the steps.
  void run(const RunFiles& files, std::optional<std::int64_t> checkpoint_every,
           const std::function<void()>& after_checkpoint, FinetuneReport& report);

 private:
  Results evaluate(std::span<const Block> blocks);
  Results step(const Selection& examples, Monitor& monitor);
  bool validates_after(std::int64_t step) const;
  bool has_learned_all(const Results& validation) const;

  Stepper& stepper_;
  Plan& plan_;
  const Layout& layout_;
  std::span<const Example> validation_;
  std::vector<Block> validation_blocks_;
  std::int64_t validation_interval_ = 0;  // in steps, or 0 for the ends of epochs alone
  double evaluated_tokens_ = 0, evaluated_seconds_ = 0;

  std::optional<Score> best_;
  std::int64_t best_step_ = 0;
};

}  // namespace einloom::models

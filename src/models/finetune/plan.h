// The steps of a run: how many, with which examples, and at what rate.
#pragma once

#include "models/finetune/finetune.h"
#include "models/finetune/packing.h"

namespace einloom::models {

/// docs/finetuning.md has the rule, and bench/finetune_tasks.py the tasks that it was tuned on.
class Plan {
 public:
  /// An explicit batch counts rows of `length` tokens. The examples must outlive this.
  Plan(std::span<const Example> examples, std::int64_t length, const FinetuneOptions& options);

  std::int64_t steps() const { return steps_; }
  std::int64_t steps_per_epoch() const;
  /// As "4 rows" or "2 examples".
  std::string batch_text() const;
  /// The user has not said how long to train.
  bool may_end_early() const { return may_end_early_; }
  /// No step has more tokens.
  std::int64_t most_tokens() const;
  /// How many there are, if the batch counts them.
  std::optional<std::int64_t> rows() const;

  /// From 0. It depends on nothing but the plan, so a run resumes by its step alone.
  Selection examples_of(std::int64_t step);

 private:
  std::vector<Selection> units_;  // of which a step takes `batch_`
  bool counts_rows_, may_end_early_;
  std::int64_t batch_ = 0, steps_ = 0;
  std::uint64_t seed_;
  std::int64_t ordered_epoch_ = -1;
  std::vector<std::size_t> order_;
};

/// The highest learning rate, for a model of this width.
double usual_rate(const FinetuneOptions& options, std::int64_t width, bool has_preferences);

}  // namespace einloom::models

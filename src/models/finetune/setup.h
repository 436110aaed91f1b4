// Fitting a run to the device's memory: its length, its plan and its trainer.
#pragma once

#include "models/finetune/adaptation.h"
#include "models/finetune/plan.h"
#include "models/finetune/run_data.h"
#include "train/step/stepper.h"

namespace einloom::models {

/// If `work` throws in one process, it throws in all.
void in_every_process(Cluster& cluster, const std::function<void()>& work);

class Setup {
 public:
  /// All these must outlive it. `packs` is as in `Layout`.
  Setup(const FinetuneOptions& options, LanguageModel& model, bool packs, const Weights& weights,
        const Adaptation& adaptation, Cluster& cluster)
      : options_(options),
        model_(model),
        weights_(weights),
        adaptation_(adaptation),
        cluster_(cluster),
        packs_(packs) {}

  /// Recomputes if memory is short, and then lowers the limit unless the user chose it. A resumed
  /// run passes the `fitting_length` that it had, and whether its layout `shared_prefixes`.
  void arrange(const ReadData& read, LengthLimit limit, const Tokenizer& tokenizer,
               std::optional<std::int64_t> fitting_length, std::optional<bool> shared_prefixes);

  const RunData& data() const { return data_; }
  /// Those for training, or else those for validation.
  const ExampleList& shown_examples() const;
  const Layout& layout() const { return layout_; }
  Plan& plan() { return *plan_; }
  Stepper& stepper() { return *stepper_; }
  double rate() const;
  bool may_end_early() const;
  /// The limit that the memory set, if it set one.
  std::optional<std::int64_t> fitting_length() const { return fitting_length_; }

  void describe_in(FinetuneReport& report);
  /// The sizes, the plan and the memory, in lines.
  std::string account(const FinetuneReport& described) const;

 private:
  void plan_within(const ReadData& read, const LengthLimit& limit, const Tokenizer& tokenizer);
  void make_stepper();
  MemoryNeed need_within(std::int64_t length);
  std::int64_t longest_that_fits();
  void fill_card();
  void share_prefixes(const LengthLimit& limit, bool did_before);
  DataSize training_size();
  DataSize validation_size() const;

  const FinetuneOptions& options_;
  LanguageModel& model_;
  const Weights& weights_;
  const Adaptation& adaptation_;
  Cluster& cluster_;

  bool packs_, has_preferences_ = false, recomputes_ = false;
  std::optional<std::int64_t> fitting_length_;
  RunData data_;
  Layout layout_;
  std::optional<Plan> plan_;
  std::optional<Stepper> stepper_;
  MemoryNeed need_;
};

}  // namespace einloom::models

#include <einloom/trainer.h>

#include "base/error.h"
#include "ops/adapters.h"
#include "runtime/adapter_file.h"
#include "train/run/epoch.h"
#include "train/run/fit.h"
#include "train/run/shared_checkpoint.h"

namespace einloom {

Trainer::Trainer(Traced<Loss> loss, const Weights& weights, Optimizer optimizer,
                 TrainerOptions options) {
  if (options.clip_norm && !(*options.clip_norm > 0)) {
    fail("Trainer: clip_norm is {}, but must be above 0. Leave it out for no clipping",
         *options.clip_norm);
  }
  for (const ParameterGroup& group : options.groups) check_group(group);
  if (options.lora) check_lora_options(*options.lora, "Trainer");
  Cluster& cluster = options.data_parallel ? Cluster::of_job() : Cluster::alone();
  stepper_ = std::make_unique<Stepper>(
      Recipe{std::move(loss), weights, make_update_rule(std::move(optimizer)),
             std::move(options.groups), options.clip_norm, std::move(options.lora),
             std::move(options.recompute)},
      cluster);
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

std::vector<EpochReport> Trainer::fit(const Dataset& data, const FitOptions& options) {
  return run_fit(*stepper_, data, options);
}

Results Trainer::epoch(const Dataset& data, const Batching& batching) {
  check_nothing_accumulated(*stepper_, "Trainer::epoch");
  Feeder feeder(*stepper_, batching, "Trainer::epoch");
  Results results;
  while (results.count() < data.size()) results += feeder.step(data, results.count());
  return results;
}

Results Trainer::evaluate(const Dataset& data, const Batching& batching) {
  return Feeder(*stepper_, batching, "Trainer::evaluate").evaluate(data, /*keep_predictions=*/true);
}

Results Trainer::step(const std::vector<Array>& batch) { return train(1, stepper_->borrow(batch)); }

Results Trainer::accumulate(WholeNumber logical_batch, const std::vector<Array>& batch) {
  return train(logical_batch, stepper_->borrow(batch));
}

Results Trainer::evaluate(const std::vector<Array>& batch) {
  return forward(stepper_->borrow(batch));
}

Results Trainer::train(std::int64_t logical_batch, Batch batch) {
  if (logical_batch < 1) {
    fail("Trainer::accumulate: the logical batch is {}, but must be at least 1", logical_batch);
  }
  return stepper_->train(logical_batch, batch);
}

Results Trainer::forward(Batch batch) {
  return stepper_->evaluate(batch, stepper_->next_evaluation(), /*keep_predictions=*/true);
}

Array Trainer::accumulator(std::string_view name) const { return stepper_->accumulator(name); }

std::int64_t Trainer::steps() const { return stepper_->counters().steps; }

void Trainer::reset(const ResetOptions& options) {
  if (options.optimizer) {
    stepper_->reset();
  } else {
    stepper_->discard_accumulated();
  }
}

void Trainer::save(const std::string& path) const {
  if (stepper_->recipe().lora)
    stepper_->cluster().on_leader([&] { require_replaceable(path, adapters_file_kind); });
  save_together(path, *stepper_);
}

void Trainer::load(const std::string& path) { load_together(path, *stepper_); }

MemoryNeed Trainer::memory(const std::vector<Array>& batch, WholeNumber logical_batch) const {
  const bool whole = (batch.empty() ? 1 : rows_in(batch[0].shape())) >= logical_batch;
  return stepper_->memory(whole ? Task::step : Task::accumulate, stepper_->borrow(batch));
}

std::string Trainer::explain(const std::vector<Array>& batch) {
  return stepper_->prepare(Task::step, stepper_->borrow(batch)).explain();
}

}  // namespace einloom

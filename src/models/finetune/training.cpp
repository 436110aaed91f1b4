#include "models/finetune/training.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "models/finetune/graph/language_model.h"
#include "models/finetune/setup.h"
#include "storage/mapped_file.h"
#include "train/run/shared_checkpoint.h"
#include "train/run/step_log.h"

namespace einloom::models {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::int64_t rows_in_blocks(std::span<const Block> blocks) {
  std::int64_t rows = 0;
  for (const Block& block : blocks) rows += std::ssize(block.rows);
  return rows;
}

/// With padding.
double tokens_in_blocks(std::span<const Block> blocks) {
  double tokens = 0;
  for (const Block& block : blocks) tokens += static_cast<double>(block.rows.size() * block.width);
  return tokens;
}

/// Some models ban tokens by giving them the lowest float as their logit, which no weight changes.
void refuse_banned_tokens(const Results& results) {
  constexpr double loss_of_a_banned_token = 1e20;
  if (results.loss() > loss_of_a_banned_token) {
    fail("the loss is {:.2g}: the data has a token to learn that this model can never write",
         results.loss());
  }
}

Score score_of(const Results& results) {
  refuse_banned_tokens(results);
  return {results.loss(), results.accuracy()};
}

}  // namespace

Training::Training(Stepper& stepper, Plan& plan, const Layout& layout,
                   std::span<const Example> validation)
    : stepper_(stepper),
      plan_(plan),
      layout_(layout),
      validation_(validation),
      validation_blocks_(pack(select_all(validation), layout)) {
  if (plan.steps() == 0) return;
  // Within long epochs: up to ten times in a run, and for a twentieth of its time.
  const double steps_of_as_many_tokens =
      tokens_in_blocks(validation_blocks_) / tokens_in_blocks(pack(plan.examples_of(0), layout));
  const std::int64_t interval = std::max<std::int64_t>(
      {plan.steps() / 10, static_cast<std::int64_t>(10 * steps_of_as_many_tokens), 20});
  if (2 * interval <= plan.steps_per_epoch()) validation_interval_ = interval;
}

Results Training::evaluate(std::span<const Block> blocks) {
  Results results;
  for (const Block& block : blocks) {
    const std::vector<Array> arrays = to_arrays(block, layout_);
    in_every_process(stepper_.cluster(),
                     [&] { stepper_.prepare(Task::evaluate, stepper_.borrow(arrays)); });
    const Clock::time_point start = Clock::now();
    results += stepper_.evaluate(stepper_.borrow(arrays), 0, /*keep_predictions=*/false);
    evaluated_seconds_ += seconds_since(start);
  }
  evaluated_tokens_ += tokens_in_blocks(blocks);
  return results;
}

std::optional<Score> Training::validate() {
  if (validation_.empty()) return std::nullopt;
  return score_of(evaluate(validation_blocks_));
}

double Training::expected_seconds() {
  const std::vector<Block> first = pack(plan_.examples_of(0), layout_);
  if (evaluated_tokens_ == 0) evaluate(std::span(first).first(1));

  const std::int64_t sampled = std::min<std::int64_t>(plan_.steps_per_epoch(), 100);
  double per_step = 0;
  for (std::int64_t step = 0; step < sampled; ++step)
    per_step +=
        tokens_in_blocks(pack(plan_.examples_of(step), layout_)) / static_cast<double>(sampled);
  // In forward passes. Preferences have two in each evaluation.
  const Recipe& recipe = stepper_.recipe();
  const double passes = first.front().rows.front().back().is_rejected ? 2 : 1;
  const double backward = (recipe.lora ? 1.2 : 2.2) +
                          (std::ranges::count(recipe.recompute, layer_groups) > 0 ? 0.8 : 0);
  const auto left = static_cast<double>(plan_.steps() - stepper_.counters().steps);
  const std::int64_t period =
      validation_interval_ > 0 ? validation_interval_ : plan_.steps_per_epoch();
  const double tokens = left * (per_step * (1 + backward / passes) +
                                tokens_in_blocks(validation_blocks_) / static_cast<double>(period));
  return tokens * evaluated_seconds_ / evaluated_tokens_;
}

void Training::resume(const RunFiles& files) {
  Cluster& cluster = stepper_.cluster();
  if (!validation_.empty() && cluster.any(cluster.leads() && may_exist(files.best))) {
    load_together(files.best, stepper_);
    best_step_ = stepper_.counters().steps;
    best_ = validate();
  }
  load_together(files.state, stepper_);
}

Results Training::step(const Selection& examples, Monitor& monitor) {
  const std::vector<Block> blocks = pack(examples, layout_);
  std::int64_t tokens = 0;
  for (const Example* example : examples) tokens += example->length();

  monitor.begin_step();
  Results results;
  for (const Block& block : blocks) {
    const std::vector<Array> arrays = to_arrays(block, layout_);
    results += stepper_.train(rows_in_blocks(blocks), stepper_.borrow(arrays));
  }
  refuse_banned_tokens(results);
  const std::int64_t steps = stepper_.counters().steps;
  monitor.end_step(steps, divide_up(steps, plan_.steps_per_epoch()), results.loss(), tokens);
  return results;
}

bool Training::validates_after(std::int64_t step) const {
  return !validation_.empty() && (step == plan_.steps() || step % plan_.steps_per_epoch() == 0 ||
                                  (validation_interval_ > 0 && step % validation_interval_ == 0));
}

/// Whether the model gives every held-out answer, and is sure of it.
bool Training::has_learned_all(const Results& validation) const {
  constexpr std::size_t fewest_examples = 5;
  constexpr double most_loss_of_an_answer = 0.05;
  if (validation_.size() < fewest_examples || !validation_.front().rejected.empty()) return false;
  const auto tokens = static_cast<double>(total(validation_, &Example::learned));
  return validation.accuracy() == 1 &&
         validation.loss() * tokens <
             most_loss_of_an_answer * static_cast<double>(validation_.size());
}

void Training::run(const RunFiles& files, std::optional<std::int64_t> checkpoint_every,
                   const std::function<void()>& after_checkpoint, FinetuneReport& report) {
  Cluster& cluster = stepper_.cluster();
  const std::int64_t& steps = stepper_.counters().steps;
  StepLog log(cluster.leads() ? files.log : "");
  cluster.on_leader([&] { log.continue_after(steps); });
  std::int64_t saved = report.resumed_at = steps;
  Clock::time_point saved_at = Clock::now();
  const auto save = [&] {
    if (std::exchange(saved, steps) == steps) return;
    save_together(files.state, stepper_);
    cluster.on_leader(after_checkpoint);
    saved_at = Clock::now();
  };
  const auto is_time_to_save = [&] {
    if (checkpoint_every) return steps % *checkpoint_every == 0;
    // A checkpoint takes as long as a step or two of a small model.
    constexpr std::int64_t usual_steps = 20;
    constexpr double least_seconds = 30;
    return steps % usual_steps == 0 && cluster.any(seconds_since(saved_at) >= least_seconds);
  };

  Monitor monitor(steps, plan_.steps(), report.has_preferences);
  Results epoch_results;
  while (steps < report.planned_steps && !cluster.any(Monitor::is_asked_to_stop())) {
    if (steps % plan_.steps_per_epoch() == 0) epoch_results = {};
    const Selection examples = plan_.examples_of(steps);
    const Results results = step(examples, monitor);
    epoch_results += results;
    report.training_loss = epoch_results.loss();
    const std::int64_t epoch = divide_up(steps, plan_.steps_per_epoch());
    const bool ends_epoch = steps % plan_.steps_per_epoch() == 0;

    const Results validation = validates_after(steps) ? evaluate(validation_blocks_) : Results{};
    log.add({steps, epoch, stepper_.rate(), stepper_.gradient_norm(), results},
            std::ssize(examples), validation);
    const std::int64_t since =
        report.resumed_at > (epoch - 1) * plan_.steps_per_epoch() ? report.resumed_at : 0;
    if (ends_epoch || validation.count() > 0 || steps == plan_.steps())
      monitor.summarize(steps, ends_epoch ? epoch : 0, epoch_results, since, validation);
    if (ends_epoch && steps < plan_.steps() && plan_.may_end_early() &&
        has_learned_all(validation)) {
      report.planned_steps = steps;
      report.ended_early = true;
    }

    const bool goes_on = steps < report.planned_steps;
    if (validation.count() > 0 && (!best_ || validation.loss() <= best_->loss)) {
      best_ = score_of(validation);
      best_step_ = steps;
      if (goes_on) save_together(files.best, stepper_);
    }
    if (goes_on && is_time_to_save()) save();
  }

  report.steps = steps;
  report.tokens_per_second = monitor.tokens_per_second();
  if (steps < report.planned_steps) {
    report.outcome = FinetuneReport::Outcome::stopped;
    return save();
  }
  report.outcome = FinetuneReport::Outcome::trained;
  // A run that resumed after its last step has not validated yet.
  report.after = best_ ? best_ : validate();
  report.best_step = best_ ? best_step_ : steps;
  if (report.best_step != steps) load_together(files.best, stepper_);
}

}  // namespace einloom::models

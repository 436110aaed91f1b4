#include "train/run/fit.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "storage/mapped_file.h"
#include "storage/write_lock.h"
#include "train/run/epoch.h"
#include "train/run/progress_bar.h"
#include "train/run/run_record.h"
#include "train/run/shared_checkpoint.h"
#include "train/run/step_log.h"

namespace einloom {
namespace {

constexpr std::string_view caller = "Trainer::fit";
constexpr std::int64_t unlimited = INT64_MAX;

void check_at_least(std::string_view name, std::optional<std::int64_t> value, std::int64_t least) {
  if (value && *value < least)
    fail("{}: {} is {}, but must be at least {}", caller, name, *value, least);
}

void check_options(const FitOptions& options) {
  check_at_least("epochs", options.epochs, 0);
  check_at_least("steps", options.steps, 0);
  check_at_least("shard", options.shard, 1);
  check_at_least("checkpoint_every", options.checkpoint_every, 1);
  if (options.checkpoint_every && options.checkpoint.empty()) {
    fail("{}: checkpoint_every is set, but checkpoint names no file", caller);
  }
  if (!options.log.empty() && options.log == options.checkpoint) {
    fail("{}: the log and the checkpoint are both {}", caller, options.log);
  }
}

struct Split {
  Dataset training;
  std::optional<Dataset> validation;
};

Split split_for(const Dataset& data, const FitOptions& options) {
  if (data.size() == 0) fail("{}: the dataset has no examples", caller);
  const double share = options.validation_split;
  if (share == 0) return {data, options.validation};
  if (options.validation) fail("{}: give validation or validation_split, not both", caller);
  if (!(share > 0 && share < 1)) {
    fail("{}: validation_split is {}, but must be at least 0 and below 1", caller, share);
  }
  const std::int64_t kept = std::llround(share * static_cast<double>(data.size()));
  if (kept == 0 || kept == data.size()) {
    fail("{}: a validation_split of {} leaves none of the {} examples for {}", caller, share,
         data.size(), kept == 0 ? "validation" : "training");
  }
  const std::int64_t border = data.size() - kept;
  return {data.slice(0, border), data.slice(border, data.size())};
}

class Run {
 public:
  Run(Stepper& stepper, const Dataset& data, const FitOptions& options)
      : stepper_(stepper),
        options_(options),
        data_(split_for(data, options)),
        order_(data_.training),
        feeder_(stepper, {options.batch, options.physical_batch}, caller),
        validator_(stepper, {options.batch, options.physical_batch}, caller),
        epoch_limit_(options.epochs.value_or(options.steps ? unlimited : 1)),
        step_limit_(options.steps.value_or(unlimited)),
        log_(cluster_.leads() ? options.log : "") {
    position_.current.epoch = 1;
  }

  std::vector<EpochReport> complete() {
    // Whatever is wrong with the model, the data or the files should show before any training.
    cluster_.on_leader([&] {
      checkpoint_lock_.emplace(options_.checkpoint);
      log_lock_.emplace(options_.log);
    });
    feeder_.prepare(data_.training);
    if (data_.validation) validator_.prepare_evaluation(*data_.validation);
    if (!options_.checkpoint.empty()) resume();
    cluster_.on_leader([&] { log_.continue_after(stepper_.counters().steps); });

    if (at_limit()) validate_again();
    ProgressBar bar(options_.progress && cluster_.leads(), position_.steps, total_steps());
    while (!at_limit() && !(options_.stop && cluster_.any(options_.stop()))) step(bar);
    if (unsaved_) save();

    std::vector<EpochReport> reports = position_.finished;
    if (EpochReport& unfinished = position_.current; unfinished.training.count() > 0) {
      if (unfinished.validation.count() == 0) validate();
      announce(unfinished, bar, /*last=*/true);
      reports.push_back(unfinished);
    }
    return reports;
  }

 private:
  bool at_limit() const { return at_limit(position_); }
  bool at_limit(const RunPosition& position) const {
    return position.steps >= step_limit_ || std::ssize(position.finished) >= epoch_limit_;
  }

  double total_steps() const {
    const double per_epoch = std::ceil(static_cast<double>(data_.training.size()) /
                                       static_cast<double>(feeder_.logical_batch()));
    return std::min(static_cast<double>(step_limit_),
                    per_epoch * static_cast<double>(epoch_limit_));
  }

  void resume() {
    record_.plan = {
        {"dataset", Examples::of(data_.training).fingerprint()},
        {"batch", std::to_string(feeder_.logical_batch())},
        {"physical_batch", std::to_string(feeder_.physical_batch())},
        {"shuffle", options_.shuffle ? "true" : "false"},
        {"shard", std::to_string(options_.shard)},
    };
    RunIdentity& identity = record_.identity;
    identity.model = fingerprint_of_loss(stepper_.recipe(), feeder_.physical_types(data_.training));
    identity.weights = describe_first_weights(stepper_);
    if (cluster_.any(cluster_.leads() && may_exist(options_.checkpoint))) {
      load_together(options_.checkpoint, stepper_, std::bind_front(&Run::adopt, this));
      choose_order();
    }

    // Now, since a schedule may have a state of its own, which a second run meets as it is here.
    const std::int64_t first =
        std::max<std::int64_t>(stepper_.counters().steps - position_.steps, 0);
    const auto count = static_cast<std::int64_t>(std::clamp(total_steps(), 1.0, 0x1p52));
    identity.sampled_steps = {first, first + count / 2, first + count - 1};
    identity.hyper_parameters = hyper_parameters_of(stepper_, identity.sampled_steps);
  }

  /// Takes the position of the run in the checkpoint, or throws if that is another run.
  void adopt(const TensorFile& file, const Counters& counters) {
    RunRecord stored = read_run(file, record_.plan);
    if (stored.position.current.training.count() >= data_.training.size())
      fail("{}: it is corrupt: its position is past the end of the data", options_.checkpoint);
    const Counters& ours = stepper_.counters();
    if (counters.seed != ours.seed && !stored.identity.model.empty())
      fail_other_run(file, "seed", std::to_string(counters.seed), std::to_string(ours.seed));
    if (!options_.allow_edited_model) check_same_model(file, stored.identity, record_.identity);
    const bool made_it = ours.steps == counters.steps;  // this trainer, whose schedules have run
    if (at_limit(stored.position) && !made_it)
      check_same_hyper_parameters(file, stored.identity, stepper_);
    position_ = std::move(stored.position);
    record_.identity.weights = std::move(stored.identity.weights);
  }

  void choose_order() {
    if (!options_.shuffle) return;
    const Counters& counters = stepper_.counters();
    order_ = data_.training.shuffled(counters.seed + counters.epochs - 1, {options_.shard});
  }

  void step(ProgressBar& bar) {
    EpochReport& epoch = position_.current;
    if (epoch.training.count() == 0) {
      ++stepper_.counters().epochs;
      choose_order();
    }
    const Results results = feeder_.step(order_, epoch.training.count());
    const StepReport report{stepper_.counters().steps, epoch.epoch, stepper_.rate(),
                            stepper_.gradient_norm(), results};
    ++position_.steps;
    unsaved_ = !options_.checkpoint.empty();
    epoch.training += results;
    epoch.validation = {};

    const bool epoch_ended = epoch.training.count() == data_.training.size();
    if (epoch_ended || at_limit()) validate();
    log_.add(report, report.results.count(), epoch.validation);
    announce(report, bar);
    if (epoch_ended) end_epoch(bar);
    const bool due = options_.checkpoint_every && position_.steps % *options_.checkpoint_every == 0;
    if (unsaved_ && (epoch_ended || due)) save();
  }

  void validate() {
    if (!data_.validation) return;
    feeder_.wait_for_reader();  // the two readers may share what is not thread-safe
    position_.current.validation =
        validator_.evaluate(*data_.validation, /*keep_predictions=*/false);
  }

  /// For a run that had ended before: the validation data may have changed since.
  void validate_again() {
    if (position_.steps == 0) return;
    const bool epoch_ended = position_.current.training.count() == 0 && !position_.finished.empty();
    (epoch_ended ? position_.finished.back() : position_.current).validation =
        data_.validation ? validator_.evaluate(*data_.validation, /*keep_predictions=*/false)
                         : Results{};
  }

  void end_epoch(ProgressBar& bar) {
    position_.finished.push_back(position_.current);
    position_.current = {.epoch = position_.current.epoch + 1};
    announce(position_.finished.back(), bar, at_limit());
  }

  void announce(const StepReport& report, ProgressBar& bar) const {
    const bool redraw = bar.advance(report.results.count());
    if (redraw && options_.on_step) bar.clear();
    if (options_.on_step) options_.on_step(report);
    if (redraw) bar.draw(report.epoch, report.results.loss());
  }

  void announce(const EpochReport& report, ProgressBar& bar, bool last) const {
    bar.summarize(report, last);
    if (!options_.on_epoch) return;
    bar.clear();
    options_.on_epoch(report);
  }

  void save() {
    save_together(options_.checkpoint, stepper_, describe_run(record_));
    unsaved_ = false;
  }

  Stepper& stepper_;
  Cluster& cluster_ = stepper_.cluster();
  const FitOptions& options_;
  Split data_;
  Dataset order_;  // the training data as the current epoch meets them
  Feeder feeder_, validator_;
  std::int64_t epoch_limit_, step_limit_;
  std::optional<WriteLock> checkpoint_lock_, log_lock_;
  StepLog log_;
  RunRecord record_;
  RunPosition& position_ = record_.position;
  bool unsaved_ = false;
};

}  // namespace

std::vector<EpochReport> run_fit(Stepper& stepper, const Dataset& data, const FitOptions& options) {
  check_options(options);
  check_nothing_accumulated(stepper, caller);
  return Run(stepper, data, options).complete();
}

}  // namespace einloom

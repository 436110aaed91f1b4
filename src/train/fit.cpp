#include "train/fit.h"

#include "base/random.h"
#include "train/epoch.h"

namespace einloom {

std::vector<EpochReport> run_fit(Stepper& stepper, const Dataset& data, const FitOptions& options) {
  Feeder feeder(stepper, {options.batch, options.physical_batch}, "Trainer::fit");
  std::vector<EpochReport> reports;
  const std::int64_t epochs = options.epochs.value_or(options.steps ? INT64_MAX : 1);
  std::int64_t steps_left = options.steps.value_or(INT64_MAX);
  Counters& counters = stepper.counters();
  while (std::ssize(reports) < epochs && steps_left > 0) {
    const Dataset order =
        options.shuffle ? data.shuffled(counters.seed + counters.epochs++, {options.shard}) : data;
    EpochReport report{.epoch = std::ssize(reports) + 1};
    for (; report.training.count() < data.size() && steps_left > 0; --steps_left) {
      const Results results = feeder.step(order, report.training.count());
      report.training += results;
      if (options.on_step) {
        options.on_step(
            {counters.steps, report.epoch, stepper.rate(), stepper.gradient_norm(), results});
      }
    }
    if (options.on_epoch) options.on_epoch(report);
    reports.push_back(report);
  }
  return reports;
}

}  // namespace einloom

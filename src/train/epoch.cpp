#include "train/epoch.h"

#include <algorithm>

#include "base/error.h"

namespace einloom {

Feeder::Feeder(Stepper& stepper, const Batching& batching, std::string_view caller)
    : stepper_(stepper),
      logical_(batching.batch),
      physical_(std::min(logical_, batching.physical_batch.value_or(logical_))) {
  if (logical_ < 1) fail("{}: batch is {}, but must be at least 1", caller, logical_);
  if (physical_ < 1) fail("{}: physical_batch is {}, but must be at least 1", caller, physical_);
}

std::int64_t Feeder::at_once() const {
  const int processes = stepper_.cluster().size();
  return physical_ > logical_ / processes ? logical_ : physical_ * processes;
}

Batch Feeder::fetch(const Dataset& data, std::int64_t start, std::int64_t stop) {
  const Examples& examples = Examples::of(data);
  const std::int64_t count = std::min(at_once(), stop - start);
  std::vector<Array>& arrays = arrays_[count];
  if (arrays.empty()) arrays = examples.empty_batch(count);
  examples.gather(start, arrays);
  return stepper_.borrow(arrays);
}

void Feeder::prepare(const Dataset& data) {
  const std::int64_t count = std::min(logical_, data.size());
  stepper_.prepare(at_once() >= count ? Task::step : Task::accumulate, fetch(data, 0, count));
}

void Feeder::prepare_evaluation(const Dataset& data) {
  if (data.size() > 0) stepper_.prepare(Task::evaluate, fetch(data, 0, data.size()));
}

Results Feeder::step(const Dataset& data, std::int64_t start) {
  const std::int64_t count = std::min(logical_, data.size() - start);
  Results results;
  try {
    while (results.count() < count) {
      results += stepper_.train(count, fetch(data, start + results.count(), start + count));
    }
  } catch (...) {
    stepper_.discard_accumulated();
    throw;
  }
  return results;
}

Results Feeder::evaluate(const Dataset& data, bool keep_predictions) {
  Results results;
  for (std::int64_t index = 0; results.count() < data.size(); ++index) {
    results +=
        stepper_.evaluate(fetch(data, results.count(), data.size()), index, keep_predictions);
  }
  return results;
}

void check_nothing_accumulated(const Stepper& stepper, std::string_view caller) {
  const Accumulated& accumulated = stepper.counters().accumulated;
  if (accumulated.examples == 0) return;
  fail(
      "{}: {} of the {} examples of a logical batch are accumulated. Finish it with step(), or "
      "drop it with reset({{.optimizer = false}})",
      caller, accumulated.examples, accumulated.logical_batch);
}

}  // namespace einloom

#include "train/run/epoch.h"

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
  if (ahead_.data && &Examples::of(*ahead_.data) == &examples && ahead_.start == start &&
      ahead_.count == count) {
    arrays.swap(ahead_.arrays);
  } else {
    examples.gather(start, arrays);
  }
  ahead_.data.reset();
  return stepper_.borrow(arrays);
}

void Feeder::send_ahead(Compiled& running, const Dataset& data, std::int64_t start,
                        std::int64_t count) {
  if (!stepper_.weights().target()->is_asynchronous() || start + count > data.size()) return;
  if (ahead_.count != count) ahead_.arrays = Examples::of(data).empty_batch(count);
  Examples::of(data).gather(start, ahead_.arrays);
  ahead_.data = data;
  ahead_.start = start;
  ahead_.count = count;
  for (std::size_t i = 0; i < ahead_.arrays.size(); ++i)
    running.argument(i).expect(ahead_.arrays[i].bytes());
}

std::vector<Type> Feeder::physical_types(const Dataset& data) {
  return argument_types(fetch(data, 0, std::min(physical_, data.size())));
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
      const std::int64_t first = start + results.count();
      const std::int64_t size = std::min(at_once(), start + count - first);
      // A short batch has a program of its own, and is not worth sending ahead.
      const auto meanwhile = [&](Compiled& running) {
        if (size == at_once()) send_ahead(running, data, first + size, size);
      };
      results += stepper_.train(count, fetch(data, first, first + size), std::cref(meanwhile));
    }
  } catch (const Error& error) {
    const std::int64_t held = stepper_.counters().accumulated.examples;
    if (held == 0) throw;
    stepper_.drop_logical_batch(error.what(), std::min(results.count() + at_once(), count) - held);
  } catch (...) {
    stepper_.discard_accumulated();
    throw;
  }
  return results;
}

Results Feeder::evaluate(const Dataset& data, bool keep_predictions) {
  Results results;
  for (std::int64_t index = 0; results.count() < data.size(); ++index) {
    const std::int64_t first = results.count(), done = first % logical_;
    const std::int64_t stop = first + std::min(logical_ - done, data.size() - first);
    results += stepper_.evaluate(fetch(data, first, stop), index, keep_predictions,
                                 /*continues=*/done > 0);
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

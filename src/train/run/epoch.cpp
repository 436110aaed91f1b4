#include "train/run/epoch.h"

#include <algorithm>

#include "base/error.h"
#include "base/random.h"

namespace einloom {
namespace {

BatchRows rows_fetched_from(const Dataset& data) {
  return Examples::of(data).reader() != nullptr ? BatchRows::own_shard : BatchRows::all;
}

}  // namespace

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

std::int64_t Feeder::count_from(const Dataset& data, std::int64_t start) const {
  return std::min({at_once(), logical_ - start % logical_, data.size() - start});
}

std::vector<Array>& Feeder::arrays_for(const Dataset& data, std::int64_t count) {
  std::vector<Array>& arrays = arrays_[count];
  if (arrays.empty()) arrays = Examples::of(data).empty_batch(count);
  return arrays;
}

Batch Feeder::like_first_batch(const Dataset& data, std::int64_t limit) {
  return stepper_.borrow(arrays_for(data, std::min(limit, data.size())));
}

void Feeder::read_on_demand(const Dataset& data, std::int64_t start, std::vector<Array>& arrays) {
  const auto request = [&](std::int64_t first) {
    const std::int64_t count = count_from(data, first);
    return Prefetcher::Request{data, first, count, stepper_.shards().own_rows(count)};
  };
  const Prefetcher::Request now = request(start);
  const auto read = [&] {
    prefetcher_.take(now, arrays);
    return Cluster::Share{.check = random_bits(Examples::of(data).identity(), start)};
  };
  if (Cluster& cluster = stepper_.cluster(); cluster.size() > 1) {
    require_same_batch(cluster.meet(Cluster::Purpose::read, read));
  } else {
    read();
  }
  if (start + now.count < data.size()) prefetcher_.begin(request(start + now.count));
}

Batch Feeder::fetch(const Dataset& data, std::int64_t start) {
  const Examples& examples = Examples::of(data);
  const std::int64_t count = count_from(data, start);
  std::vector<Array>& arrays = arrays_for(data, count);
  if (examples.reader() != nullptr) {
    read_on_demand(data, start, arrays);
  } else if (ahead_.data && &Examples::of(*ahead_.data) == &examples && ahead_.start == start &&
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
  if (!stepper_.weights().target()->is_asynchronous() || start + count > data.size() ||
      Examples::of(data).reader() != nullptr)
    return;
  if (ahead_.count != count) ahead_.arrays = Examples::of(data).empty_batch(count);
  Examples::of(data).gather(start, ahead_.arrays);
  ahead_.data = data;
  ahead_.start = start;
  ahead_.count = count;
  for (std::size_t i = 0; i < ahead_.arrays.size(); ++i)
    running.argument(i).expect(ahead_.arrays[i].bytes());
}

std::vector<Type> Feeder::physical_types(const Dataset& data) {
  return argument_types(like_first_batch(data, physical_));
}

void Feeder::prepare(const Dataset& data) {
  const std::int64_t count = std::min(logical_, data.size());
  stepper_.prepare(at_once() >= count ? Task::step : Task::accumulate,
                   like_first_batch(data, at_once()));
}

void Feeder::prepare_evaluation(const Dataset& data) {
  if (data.size() > 0) stepper_.prepare(Task::evaluate, like_first_batch(data, at_once()));
}

Results Feeder::step(const Dataset& data, std::int64_t start) {
  const std::int64_t count = std::min(logical_, data.size() - start);
  Results results;
  try {
    while (results.count() < count) {
      const std::int64_t first = start + results.count();
      const std::int64_t size = count_from(data, first);
      // A short batch has a program of its own, and is not worth sending ahead.
      const auto meanwhile = [&](Compiled& running) {
        if (size == at_once()) send_ahead(running, data, first + size, size);
      };
      results +=
          stepper_.train(count, fetch(data, first), std::cref(meanwhile), rows_fetched_from(data));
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
    const std::int64_t first = results.count();
    results += stepper_.evaluate(fetch(data, first), index, keep_predictions,
                                 /*continues=*/first % logical_ > 0, rows_fetched_from(data));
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

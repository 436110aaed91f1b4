// Going through a dataset in batches.
#pragma once

#include "train/data/prefetcher.h"
#include "train/step/stepper.h"

namespace einloom {

/// Feeds datasets of one layout to a stepper. It keeps the arrays of each batch size that it has
/// met, so only the first batch of a size allocates.
class Feeder {
 public:
  /// Throws unless the sizes are positive. `caller` starts the message.
  Feeder(Stepper& stepper, const Batching& batching, std::string_view caller);

  std::int64_t logical_batch() const { return logical_; }
  std::int64_t physical_batch() const { return physical_; }

  /// Of a physical batch of `data`, whatever the number of processes.
  std::vector<Type> physical_types(const Dataset& data);

  /// Compiles the first step on `data`, which creates the weights.
  void prepare(const Dataset& data);
  void prepare_evaluation(const Dataset& data);
  /// One optimizer step on the logical batch from `start`, a multiple of its size. If it throws,
  /// nothing stays accumulated.
  Results step(const Dataset& data, std::int64_t start);
  Results evaluate(const Dataset& data, bool keep_predictions);
  /// Returns once the reader of on-demand data is idle, which it stays until the next call.
  void wait_for_reader() { prefetcher_.wait(); }

 private:
  /// The examples that all processes together run at once.
  std::int64_t at_once() const;
  /// The size of the batch from `start`, which does not reach into the next logical batch.
  std::int64_t count_from(const Dataset& data, std::int64_t start) const;
  std::vector<Array>& arrays_for(const Dataset& data, std::int64_t count);
  /// Arrays of the types of the first batch of `limit` examples or fewer, with any contents.
  Batch like_first_batch(const Dataset& data, std::int64_t limit);
  Batch fetch(const Dataset& data, std::int64_t start);
  /// Fills this process's rows, and begins to read the next batch.
  void read_on_demand(const Dataset& data, std::int64_t start, std::vector<Array>& arrays);
  /// Gathers the `count` examples from `start`, and lets the device fetch them while it computes.
  void send_ahead(Compiled& running, const Dataset& data, std::int64_t start, std::int64_t count);

  struct Ahead {
    std::optional<Dataset> data;  // none once it has been fetched
    std::int64_t start = 0, count = 0;
    std::vector<Array> arrays;
  };

  Stepper& stepper_;
  std::int64_t logical_, physical_;
  std::map<std::int64_t, std::vector<Array>> arrays_;
  Ahead ahead_;
  Prefetcher prefetcher_;
};

/// Throws if `accumulate` has left a logical batch unfinished.
void check_nothing_accumulated(const Stepper& stepper, std::string_view caller);

}  // namespace einloom

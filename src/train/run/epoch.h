// Going through a dataset in batches.
#pragma once

#include "train/data/examples.h"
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
  /// One optimizer step on the logical batch from `start`. If it throws, nothing stays accumulated.
  Results step(const Dataset& data, std::int64_t start);
  Results evaluate(const Dataset& data, bool keep_predictions);

 private:
  /// The examples that all processes together run at once.
  std::int64_t at_once() const;
  Batch fetch(const Dataset& data, std::int64_t start, std::int64_t stop);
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
};

/// Throws if `accumulate` has left a logical batch unfinished.
void check_nothing_accumulated(const Stepper& stepper, std::string_view caller);

}  // namespace einloom

// What training and evaluation measure.
#pragma once

#include <einloom/array.h>

#include <optional>

#pragma GCC visibility push(default)
namespace einloom {

namespace detail {

/// The sums behind `Results`.
struct Tally {
  bool is_sum = false;
  std::int64_t examples = 0;
  std::int64_t batches = 0;  // that had a weight
  double weight = 0;         // of a batch: its terms for a mean, and 1 for a sum
  double total = 0;          // of weight * loss
  double spread = 0;         // of weight * (loss - mean loss)^2
  double judged = 0;         // the terms of the losses that have an accuracy
  double correct = 0;
  /// Of a lone physical batch, whose `total` also makes up for the earlier ones of its logical
  /// batch.
  std::optional<double> own_loss;
};

}  // namespace detail

/// The loss and accuracy of one batch or of many.
class Results {
 public:
  /// The results of no batch.
  Results() = default;

  /// The number of examples.
  std::int64_t count() const { return tally_.examples; }

  /// The mean over all terms of all batches, or their sum for a summed loss. 0 without any.
  double loss() const;
  /// From how the batches differ: the standard error of a mean loss, or the standard deviation of
  /// one batch's sum. NaN with fewer than two batches.
  double loss_uncertainty() const;

  /// The share of correct predictions. NaN if the loss counts none.
  double accuracy() const;
  /// The standard error of the accuracy.
  double accuracy_uncertainty() const;

  /// The loss's predictions, joined along the first axis. Only `Trainer::evaluate` keeps them.
  /// Throws if there are none.
  Array predictions() const;

  /// Adds the results of further batches. The pieces of a logical batch add up to the loss that it
  /// has uncut.
  Results& operator+=(const Results& more);

 private:
  friend struct detail::Access;

  detail::Tally tally_;
  std::vector<Array> predictions_;
};

}  // namespace einloom
#pragma GCC visibility pop

// The loss of a logical batch, from those of its pieces. Weighting them by their terms is not
// enough if the loss adds up means over different counts (train/step/loss_parts.h).
#pragma once

#include <einloom/results.h>

#include <span>
#include <vector>

namespace einloom {

/// For each summand of a loss, the total of its terms and then their count, which is 0 for a sum.
/// The pieces of a batch add up element by element.
using PieceSums = std::span<const float>;

/// Sets the loss of a tally to what its `sums` give.
void set_loss(detail::Tally& tally, PieceSums sums);

/// Only its first piece allocates.
class LossSums {
 public:
  /// Starts another logical batch.
  void clear();
  /// Adjusts the tally of a piece so that, with the earlier ones, it adds up to the loss of all.
  void add(detail::Tally& tally, PieceSums sums);

 private:
  std::vector<double> sums_;
  double weight_ = 0, total_ = 0;  // of the tallies so far
};

}  // namespace einloom

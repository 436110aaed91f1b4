// A loss may add up means over different terms, such as unmasked tokens and examples. How much a
// physical batch counts differs between them, and is only known once the logical batch is whole.
// So each part has accumulators of its own.
#pragma once

#include <string>
#include <vector>

#include "ops/builder.h"

namespace einloom {

struct LossPart {
  /// Backpropagating the seeds from these scalars gives the gradient of the sum of its terms.
  std::vector<Tensor> scalars, seeds;
  /// The number of those terms, or no tensor for a sum.
  Tensor count;
};

struct SplitLoss {
  /// The first, which may be empty, is the one that the `Loss` describes.
  std::vector<LossPart> parts;
  /// The loss as `LossSums` takes it. Empty if it is one sum, or one mean over its terms.
  std::vector<Tensor> sums;
  /// The error to throw if a batch is cut, or empty.
  std::string obstacle;
};

/// The loss is a sum if `terms` is not defined, and else the mean over that many terms. Call it
/// within a `Call`.
SplitLoss split_loss(const Tensor& value, const Tensor& terms, std::int64_t examples);

}  // namespace einloom

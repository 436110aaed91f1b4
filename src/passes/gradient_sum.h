// Adding up what the readers of one value contribute to its gradient.
#pragma once

#include "ops/primitives.h"

namespace einloom {

/// A loop over time reads one slice of a sequence in each step, and one weight in all. Each step's
/// term is then as large as the whole sequence or weight, though it is mostly zeros, or of low
/// rank. Added one by one, the slices' terms would cost the square of the length. So beyond the
/// first few terms, slices are joined before they are padded, and the factors of products before
/// they are multiplied.
class GradientSum {
 public:
  void add(const Tensor& term);
  /// Undefined if there are no terms.
  Tensor total();

  /// Zeros, except for `piece` on `lattice`.
  struct Placed {
    Tensor piece;
    ir::Lattice lattice;
  };

 private:
  void add_now(const Tensor& term);
  void add_placed();
  void add_products();

  Tensor sum_;
  int terms_ = 0;
  OriginPtr origin_;  // of the last term that waits
  std::vector<Placed> placed_;
  std::vector<Tensor> lefts_, rights_;  // `[k m]` and `[k n]`, for terms `[m n]`
  std::int64_t depth_ = 0;              // the sum of their k
};

}  // namespace einloom

#include "train/step/loss_sums.h"

#include <algorithm>
#include <cstddef>

namespace einloom {
namespace {

template <class Sums>
double loss_from(const Sums& sums) {
  double loss = 0;
  for (std::size_t i = 0; i < sums.size(); i += 2) {
    const double total = sums[i], count = sums[i + 1];
    loss += count == 0 ? total : total / count;
  }
  return loss;
}

}  // namespace

void set_loss(detail::Tally& tally, PieceSums sums) {
  tally.total = tally.weight * loss_from(sums);
}

void LossSums::clear() {
  sums_.clear();
  weight_ = total_ = 0;
}

void LossSums::add(detail::Tally& tally, PieceSums sums) {
  if (sums.empty()) return;
  const bool is_first = sums_.empty();
  sums_.resize(std::max(sums_.size(), sums.size()));
  for (std::size_t i = 0; i < sums.size(); ++i) sums_[i] += sums[i];
  weight_ = tally.is_sum ? 1 : weight_ + tally.weight;
  if (!is_first) {
    tally.own_loss = tally.weight == 0 ? 0 : tally.total / tally.weight;
    tally.total = weight_ * loss_from(sums_) - total_;
  }
  total_ += tally.total;
}

}  // namespace einloom

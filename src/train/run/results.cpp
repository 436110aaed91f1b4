#include <einloom/results.h>

#include <algorithm>
#include <cmath>

#include "base/array.h"
#include "base/error.h"

namespace einloom {
namespace {

/// The type of one row. A scalar is one row.
Type row_type(const Array& array) {
  const Shape& shape = array.shape();
  return {array.dtype(), Shape(shape.begin() + (shape.empty() ? 0 : 1), shape.end())};
}

}  // namespace

double Results::loss() const {
  if (tally_.own_loss) return *tally_.own_loss;
  return tally_.is_sum || tally_.weight == 0 ? tally_.total : tally_.total / tally_.weight;
}

double Results::loss_uncertainty() const {
  if (tally_.batches < 2) return NAN;
  const double variance = tally_.spread / static_cast<double>(tally_.batches - 1);
  return std::sqrt(tally_.is_sum ? variance : variance / tally_.weight);
}

double Results::accuracy() const {
  return tally_.judged > 0 ? tally_.correct / tally_.judged : NAN;
}

double Results::accuracy_uncertainty() const {
  if (tally_.judged < 2) return NAN;
  return std::sqrt(accuracy() * (1 - accuracy()) / (tally_.judged - 1));
}

Array Results::predictions() const {
  if (predictions_.empty()) {
    fail(
        "Results::predictions: there are none. Trainer::evaluate keeps them, for a Loss that has "
        "predictions");
  }
  const Type row = row_type(predictions_.front());
  Shape shape = row.shape;
  shape.insert(shape.begin(), 0);
  for (const Array& piece : predictions_) {
    if (row_type(piece) != row) {
      fail("Results::predictions: batches of {} and {} cannot be joined along the first axis",
           to_text(type_of(predictions_.front())), to_text(type_of(piece)));
    }
    shape[0] += piece.shape().empty() ? 1 : piece.shape()[0];
  }
  Array joined(row.dtype, shape);
  auto next = joined.bytes().begin();
  for (const Array& piece : predictions_) next = std::ranges::copy(piece.bytes(), next).out;
  return joined;
}

Results& Results::operator+=(const Results& more) {
  const detail::Tally added = more.tally_;
  if (tally_.batches > 0 && added.batches > 0) {
    if (tally_.is_sum != added.is_sum) fail("Results: a summed and a mean loss cannot be added");
    // Chan's update, which does not cancel as the mean square less the squared mean does.
    const double distance =
        added.own_loss.value_or(added.total / added.weight) - tally_.total / tally_.weight;
    tally_.spread +=
        distance * distance * tally_.weight * added.weight / (tally_.weight + added.weight);
  }
  if (added.examples > 0) tally_.own_loss = tally_.examples == 0 ? added.own_loss : std::nullopt;
  tally_.is_sum = tally_.is_sum || added.is_sum;
  tally_.examples += added.examples;
  tally_.batches += added.batches;
  tally_.weight += added.weight;
  tally_.total += added.total;
  tally_.spread += added.spread;
  tally_.judged += added.judged;
  tally_.correct += added.correct;
  // By index, since `more` may be this very object.
  for (std::size_t i = 0, count = more.predictions_.size(); i < count; ++i) {
    predictions_.push_back(more.predictions_[i]);
  }
  return *this;
}

}  // namespace einloom

#include "inspect/diff/distance.h"

#include <algorithm>
#include <cmath>

namespace einloom::inspect {
namespace {

constexpr std::int64_t piece_elements = 1 << 14;
/// Programs mask with minus infinity, or with the most negative number of their type.
constexpr double masked = -1e30;

}  // namespace

void Distance::add(double a, double b) {
  const std::int64_t position = elements++;
  const auto note_worst = [&] {
    worst = position;
    worst_a = a;
    worst_b = b;
  };
  if ((a < masked && b < masked) || (std::isnan(a) && std::isnan(b))) return;
  if (a != b) ++unequal;
  if (!std::isfinite(a) || !std::isfinite(b)) {
    if (a != b && non_finite++ == 0) note_worst();
    return;
  }
  const double difference = std::abs(a - b);
  if (difference > largest_difference && non_finite == 0) note_worst();
  largest_difference = std::max(largest_difference, difference);
  largest_magnitude = std::max({largest_magnitude, std::abs(a), std::abs(b)});
  squared_difference += difference * difference;
  squared_a += a * a;
  squared_b += b * b;
}

double Distance::error() const {
  if (unequal == 0) return 0;
  if (integers) return std::sqrt(static_cast<double>(unequal) / static_cast<double>(elements));
  if (non_finite > 0) return INFINITY;
  return std::max(largest_difference / largest_magnitude,
                  std::sqrt(squared_difference / std::max(squared_a, squared_b)));
}

bool holds_integers(const capture::TensorRecord& tensor) {
  return tensor.block_elements == 1 && tensor.type.starts_with('i');
}

Shape essential_shape(const capture::TensorRecord& tensor) {
  Shape shape(tensor.ne.rbegin(), tensor.ne.rend());
  std::erase(shape, 1);
  return shape;
}

bool RecordedValue::is_readable() const {
  // A tensor whose elements overlap could claim any number of them.
  const bool fits = element_count(tensor) / tensor.block_elements <= span_bytes(tensor);
  return id != capture::no_value && fits && find_type(tensor).has_value();
}

ElementStream::ElementStream(const RecordedValue& value)
    : view_(value.tensor,
            std::make_shared<const Bytes>(value.reader.value(value.id, value.tensor))) {}

void ElementStream::decode_piece() {
  const Index at = view_.place(next_row_ * view_.size(0));
  const View rows = view_.slice(3, at[3]).slice(2, at[2]).slice(
      1, at[1], divide_up(piece_elements, view_.size(0)));
  next_row_ += rows.size(1);
  piece_ = rows.decode();
  used_ = 0;
}

Distance measure(const RecordedValue& a, const RecordedValue& b) {
  ElementStream first(a), second(b);
  Distance distance{.integers = holds_integers(a.tensor) && holds_integers(b.tensor)};
  for (std::int64_t left = element_count(a.tensor); left > 0; --left) {
    distance.add(first.next(), second.next());
  }
  return distance;
}

}  // namespace einloom::inspect

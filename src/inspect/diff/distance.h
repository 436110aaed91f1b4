// How far apart two tensors are.
#pragma once

#include "capture/reader.h"
#include "inspect/referee/view.h"

namespace einloom::inspect {

/// Tensors with a larger error have little to do with each other.
inline constexpr double unrelated_error = 0.5;
/// Tensors with a smaller error are not alike by chance.
inline constexpr double close_error = 0.2;
/// An error has vanished if less than this share of it is left.
inline constexpr double vanished_share = 1.0 / 30;

struct Distance {
  std::int64_t elements = 0;
  std::int64_t unequal = 0;
  /// Of the unequal elements, those that are a NaN or an infinity on either side.
  std::int64_t non_finite = 0;
  /// Integers are names, not amounts, so only their equality counts.
  bool integers = false;
  /// Over the elements that are finite on both sides.
  double squared_difference = 0, squared_a = 0, squared_b = 0;
  double largest_difference = 0, largest_magnitude = 0;
  /// The element that differs most, by its position in logical order.
  std::int64_t worst = 0;
  double worst_a = 0, worst_b = 0;

  /// Takes in the next element.
  void add(double a, double b);

  /// The difference as a share of the values, by root mean square or by peak, whichever is more.
  /// The first sees a small shift of everything, and the second a single wrong element. It is 0
  /// for equal tensors, about 1.4 for unrelated ones, and infinite if `non_finite` is not 0.
  double error() const;
};

bool holds_integers(const capture::TensorRecord& tensor);

/// Without the axes of size 1, outermost first. Tensors with equal ones can be compared.
Shape essential_shape(const capture::TensorRecord& tensor);

/// A tensor at one moment of a capture.
struct RecordedValue {
  const capture::Reader& reader;
  const capture::TensorRecord& tensor;
  capture::ValueId id;

  /// Whether the capture has it, in a type that this ggml can decode.
  bool is_readable() const;
};

/// Gives a value's elements in logical order, decoding only a few rows at a time.
class ElementStream {
 public:
  explicit ElementStream(const RecordedValue& value);

  double next() {
    if (used_ == piece_.size()) decode_piece();
    return piece_[used_++];
  }

 private:
  void decode_piece();

  View view_;
  std::int64_t next_row_ = 0;
  Values piece_;
  std::size_t used_ = 0;
};

/// For readable values with as many elements.
Distance measure(const RecordedValue& a, const RecordedValue& b);

}  // namespace einloom::inspect

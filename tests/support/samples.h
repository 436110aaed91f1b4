// Seeded inputs for tests.
#pragma once

#include <einloom/array.h>
#include <einloom/tensor.h>

namespace einloom::testing {

/// For tests whose indices may be out of range.
inline constexpr IndexOptions lenient{.ignore_out_of_range = true};

/// A distribution of arrays.
struct Sample {
  Shape shape;
  DType dtype = DType::f32;
  double low = 0, high = 0;
  bool evenly_spaced = false;
  /// Whether a test asks for the gradient by this input.
  bool differentiated = false;

  /// The same numbers, rounded to another type.
  Sample as(DType other) const;
  /// The same, for an input that gets no gradient.
  Sample fixed() const;
  /// The array that `key` picks.
  Array draw(std::uint64_t key) const;
};

/// f32, uniform between `low` and `high`.
Sample reals(Shape shape, double low = -2, double high = 2);
/// f32 that stay clear of 0.
Sample positives(Shape shape);
/// f32 between -2 and 2 in random order, of which no two are equal or nearly so.
Sample distinct(Shape shape);
/// i32 from `low` to `high`, both included.
Sample integers(Shape shape, double low = -9, double high = 9);
/// Bool, true half of the time.
Sample flags(Shape shape);

}  // namespace einloom::testing

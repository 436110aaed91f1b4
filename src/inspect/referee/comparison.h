// How a result differs from what was expected of it.
#pragma once

#include "inspect/referee/view.h"

namespace einloom::inspect {

/// The byte that fills a result before a device computes it. It makes floats a NaN that no
/// arithmetic gives.
inline constexpr std::byte poison{0xff};

/// Whether a float was decoded from poison.
bool is_poison(double value);

/// One element.
struct Miss {
  Index place{};
  double expected = 0;
  double actual = 0;
  double allowed = 0;
  /// Infinite where only one of the two is finite.
  double error = 0;
};

struct Comparison {
  std::int64_t elements = 0;
  std::int64_t wrong = 0;
  /// The wrong elements that still hold the poison.
  std::int64_t unwritten = 0;
  /// The corners of the smallest box around the wrong elements.
  Index first{}, last{};
  /// The largest error among the wrong elements, and among the others.
  Miss worst, worst_excused;
  /// Over the elements that are finite on both sides.
  double squared_error = 0, squared_expected = 0;
  /// Of the expected values that are finite.
  double largest_expected = 0;
  /// The largest error of an element over what it is allowed: above 1 only if one is wrong.
  /// Infinite where an element that must be exact, or finite, is not.
  double tolerance_used = 0;
  bool reads_nan = false, holds_nan = false;

  void add_wrong(const Miss& miss);
  /// Adds the comparison of other elements of the same tensor.
  void merge(const Comparison& other);
  /// The squared error over the squared expected values. Infinite if a wrong element's error is.
  double normalized_error() const;
  /// As "3 of 96 elements are wrong".
  std::string problem() const;
};

/// Compares `actual`, the elements of `result`. An element passes if it is within `allowed` of
/// what is expected, or if `allowed` is NaN.
Comparison compare(const View& result, const Values& actual, const Values& expected,
                   const Values& allowed);

}  // namespace einloom::inspect

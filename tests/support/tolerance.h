// How far a device may be from the reference. docs/precision.md has the same table.
#pragma once

#include <einloom/array.h>
#include <gtest/gtest.h>

#include <span>
#include <string_view>

namespace einloom::testing {

/// The errors allowed on one device. Integers and bool are always exact.
struct Tolerance {
  std::string_view device;
  /// For a result of each type, as a share of its scale: its largest finite magnitude.
  double f32, f16, bf16;
  /// For one elementwise function in f32, in units in the last place of each element.
  double ulps;
  /// False for a GPU's arithmetic, which may flush subnormal numbers, lose the sign of a zero, and
  /// err in absolute terms for logarithms and angles.
  bool is_ieee = true;

  /// One of `f32`, `f16` and `bf16`, or 0.
  double share(DType dtype) const;
};

/// Every row of the table.
std::span<const Tolerance> all_tolerances();

/// The row of `device`. A device without one is held to the row of `cpu`.
const Tolerance& tolerance_of(std::string_view device);

/// The name of the row for a program on `device`, given what `explain` says of it.
std::string row_for(const std::string& device, std::string_view explanation);

/// The largest finite magnitude, or 1 for values that are all zero but for float64's rounding.
double scale_of(std::span<const double> values);

/// Succeeds if no element is off by more than `allowed`. Infinities and NaN must match.
::testing::AssertionResult are_within(std::span<const double> actual,
                                      std::span<const double> expected, double allowed);

/// Succeeds if `actual` has the type and shape of `expected`, and values within the tolerance.
::testing::AssertionResult agrees(const Array& actual, const Array& expected,
                                  std::string_view device);

}  // namespace einloom::testing

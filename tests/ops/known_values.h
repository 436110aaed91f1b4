// The rules of docs/precision.md as a table of inputs and expected results.
#pragma once

#include <limits>

#include "ops/cases.h"

namespace einloom::testing {

/// Each expected element is met within the device's tolerance of its own size, so 0, the
/// infinities and NaN are exact.
struct Known {
  const char* name;
  std::vector<Array> inputs;
  Outputs (*function)(In);
  std::vector<Array> expected;
  /// Whether the row is only for devices whose `Tolerance::is_ieee`.
  bool needs_ieee = false;
};

std::vector<Known> known_scalars();
std::vector<Known> known_reductions();
std::vector<Known> known_layers();

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double i32_max = std::numeric_limits<std::int32_t>::max();
inline constexpr double i32_min = std::numeric_limits<std::int32_t>::min();

/// An array of these values: a vector, unless `shape` says otherwise.
Array f32(const std::vector<double>& values, const Shape& shape = {-1});
Array f16(const std::vector<double>& values);
Array bf16(const std::vector<double>& values);
Array i32(const std::vector<double>& values, const Shape& shape = {-1});
Array bools(const std::vector<double>& values, const Shape& shape = {-1});

/// The gradient of the sum of `y` by `x`.
Tensor slope(Tensor y, Tensor x);

}  // namespace einloom::testing

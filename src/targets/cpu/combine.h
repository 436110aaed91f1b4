// Merging two single values, for the code that is not vectorized.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ir/op.h"

namespace einloom::cpu {

/// Integers wrap, and NaN wins over every other float.
template <class T>
constexpr T combined(ir::Combine combine, T old, T fresh) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint32_t, T>;
  const bool old_is_nan = old != old;  // NOLINT(misc-redundant-expression)
  switch (combine) {
    case ir::Combine::sum: return static_cast<T>(Wrapping(old) + Wrapping(fresh));
    case ir::Combine::product: return static_cast<T>(Wrapping(old) * Wrapping(fresh));
    case ir::Combine::min: return old_is_nan || old < fresh ? old : fresh;
    case ir::Combine::max: return old_is_nan || old > fresh ? old : fresh;
    case ir::Combine::replace: break;
  }
  return fresh;
}

/// The same for running totals of f32 or i32 values, which are kept as doubles.
constexpr double combined_totals(ir::Combine combine, DType dtype, double old, double fresh) {
  if (dtype == DType::f32) return combined(combine, old, fresh);
  return combined(combine, static_cast<std::int32_t>(old), static_cast<std::int32_t>(fresh));
}

}  // namespace einloom::cpu

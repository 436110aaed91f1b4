// What the library needs of an `Array` beyond its public members.
#pragma once

#include <einloom/array.h>

#include "base/shape.h"

namespace einloom {

inline Type type_of(const Array& array) { return {array.dtype(), array.shape()}; }

/// As `Array::of`, for results of arithmetic, which may overflow to infinity.
Array rounded_array(DType dtype, Shape shape, std::span<const double> values);

/// `values.as(dtype)`. Throws, with `what` in front, if that makes a finite value infinite.
Array converted_within_range(const Array& values, DType dtype, std::string_view what);

}  // namespace einloom

// What the library needs of an `Array` beyond its public members.
#pragma once

#include <einloom/array.h>

#include "base/shape.h"

namespace einloom {

inline Type type_of(const Array& array) { return {array.dtype(), array.shape()}; }

/// `values.as(dtype)`. Throws, with `what` in front, if that makes a finite value infinite.
Array converted_within_range(const Array& values, DType dtype, std::string_view what);

}  // namespace einloom

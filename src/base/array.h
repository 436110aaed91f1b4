// What the library needs of an `Array` beyond its public members.
#pragma once

#include <einloom/array.h>

#include "base/shape.h"

namespace einloom {

inline Type type_of(const Array& array) { return {array.dtype(), array.shape()}; }

}  // namespace einloom

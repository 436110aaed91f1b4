// Finding NaN and infinity by their bits.
#pragma once

#include "capture/records.h"

namespace einloom::capture {

/// Which kinds of element a value has. Masks hold minus infinity on purpose, so it is its own kind.
struct NonFinite {
  bool nan = false;
  bool plus_infinity = false;
  bool minus_infinity = false;

  /// Looks at the elements of an f32, f16 or bf16 value, and not at its gaps.
  void add(const TensorRecord& tensor, std::span<const std::byte> value);
};

}  // namespace einloom::capture

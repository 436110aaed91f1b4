// Which dimensions of an excerpt's tensors can only change size together.
#pragma once

#include "inspect/replay/excerpt.h"

namespace einloom::inspect {

struct Dimension {
  int tensor = 0;
  int index = 0;

  auto operator<=>(const Dimension&) const = default;
};

struct Axis {
  /// In the plural, as "columns".
  std::string_view name;
  std::int64_t size = 0;
  /// Sizes are multiples of this, because of a quantized type's blocks.
  std::int64_t unit = 1;
  /// The first is of the latest node that has the axis, and of its result if that has it.
  std::vector<Dimension> dimensions;
};

/// Those longer than their unit, the longest first. They are a guess for ops that compute the
/// sizes of their results, so `sliced` checks what comes of them.
std::vector<Axis> axes_of(const Excerpt& excerpt);

/// By tensor: whether it only stands in for the owner of some views.
std::vector<bool> find_stand_ins(const Excerpt& excerpt);

}  // namespace einloom::inspect

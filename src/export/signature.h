// The inputs of an exported function, and which of their axes are chosen at run time.
#pragma once

#include <einloom/export.h>

#include <span>

#include "base/shape.h"

namespace einloom::exporting {

/// A size for each of `ExportOptions::axes`. It is 0 for those that a function lacks.
using AxisSizes = std::vector<std::int64_t>;

inline std::int64_t smallest_size(const ExportAxis& axis) {
  return round_up(axis.min, axis.multiple);
}
inline std::int64_t largest_size(const ExportAxis& axis) {
  return axis.max - axis.max % axis.multiple;
}

struct Signature {
  static constexpr int fixed = -1;

  /// Throws if an input's axes do not fit its example.
  Signature(const ExportFunction& function, std::span<const ExportAxis> all_axes);

  Shape shape_of(std::size_t input, const AxisSizes& sizes) const;
  /// As "decode at batch = 2, length = 5".
  std::string describe(const AxisSizes& sizes) const;

  const ExportFunction* function;
  std::span<const ExportAxis> all_axes;
  /// Those that its inputs name, ascending.
  std::vector<int> axes;
  /// For each axis of each input, one of `axes`, or `fixed`.
  std::vector<std::vector<int>> input_axes;
  AxisSizes example_sizes;
};

/// Throws if the functions or the axes contradict themselves.
std::vector<Signature> signatures_of(std::span<const ExportFunction> functions,
                                     std::span<const ExportAxis> axes);

}  // namespace einloom::exporting

// What the notation is asked: an expression, the rules of its operation, shapes and sizes.
#pragma once

#include <einloom/types.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace einloom::notation {

inline constexpr std::size_t max_length = 4096;  // bytes in an expression
inline constexpr int max_nesting = 16;           // of parentheses and brackets
inline constexpr std::size_t max_operands = 64;  // on each side of the arrow
inline constexpr int max_expansion = 1024;       // axes and groups, once ellipses are written out
inline constexpr std::size_t max_pieces = 1024;  // that concatenations split one side into

/// Operations of one family share their rules for brackets and implicit outputs.
enum class Family {
  rearrangement,   // id
  elementwise,     // add, where, ...
  reduction,       // sum, max, ...
  contraction,     // dot
  lookup,          // get_at
  update,          // set_at, add_at, subtract_at
  same_shape,      // flip, roll, softmax, the norms
  ordering,        // sort, argsort
  position,        // argmax, argmin
  classification,  // cross_entropy
  mapping,         // vmap
  shape_query,     // solve_shapes, matches
  axis_query,      // solve_axes
};

constexpr bool is_query(Family family) {
  return family == Family::shape_query || family == Family::axis_query;
}

struct Signature {
  Family family;
  std::size_t fewest_inputs = 1;
  std::size_t most_inputs = 1;
};

/// The size of an axis, or the sizes of its repetitions under ellipses.
struct Size {
  std::string name;
  Shape lengths;  // of the innermost ellipses around the axis; empty for a single size
  std::vector<std::int64_t> values;  // row-major

  bool operator==(const Size&) const = default;
};

struct Call {
  Signature signature;
  std::string_view text;
  std::vector<std::optional<Shape>> shapes;  // nothing where the expression decides the shape
  std::vector<Size> sizes;
  bool keepdims = false;
  std::vector<std::string_view> element_types;  // per input, to print in errors; may be empty
};

}  // namespace einloom::notation

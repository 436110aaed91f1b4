// One C function for bodies that differ only in their numbers and comments.
#pragma once

#include <array>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "export/c/names.h"

namespace einloom::exporting {

/// A place in a body where others that are alike may have something else.
struct Number {
  std::string text;
  /// At sizes so large that different formulas have different values.
  double value = 0;
  /// The run-time axes that `text` reads.
  std::set<int> axes;
  bool is_float = false;
  /// Its name, should it become a parameter.
  std::string name;
};

/// The name of a number that is a tensor's size.
inline constexpr std::string_view size_name = "n";

/// From here on, the numbers may be taken from this tensor's `ne`.
struct KnownTensor {
  std::string variable;
  std::array<double, 4> ne{};
};

/// Left out unless all bodies agree on it.
struct Remark {
  std::string text;
};

struct Body {
  using Gap = std::variant<Number, KnownTensor, Remark>;
  /// Stands in `text` for each of `gaps` in turn.
  static constexpr char mark = '\1';

  std::string text;
  std::vector<Gap> gaps;
  /// The run-time axes that `text` passes on to other functions.
  std::set<int> passed_axes;
};

struct SharedBody {
  std::string text;
  std::set<int> axes;
  /// The declarations of the parameters for numbers, and what each body passes for them.
  std::vector<std::string> parameters;
  std::vector<std::vector<Number>> arguments;
};

/// `bodies` have the same text. A number in which they differ comes from a tensor's sizes if it
/// can, and is else a parameter, whose name is none of `taken`.
SharedBody share(std::span<const Body* const> bodies, Names taken);

}  // namespace einloom::exporting

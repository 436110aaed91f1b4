// The stages between an expression and its solution, and the data that they pass on.
#pragma once

#include "notation/expression.h"

namespace einloom::notation {

/// What is known about an axis before its size is solved.
struct AxisFacts {
  int symbol = -1;                   // -1 once fused
  std::vector<int> position;         // under each ellipsis around the symbol
  bool is_number = false;            // its size is `smallest`
  bool has_parameter = false;        // the call names it in a `Size`
  bool is_unexpanded = false;        // stands for a whole ellipsis of unknown length
  bool is_partly_bracketed = false;  // such an ellipsis, with axes in and out of brackets
  std::int64_t divisor = 1;          // of every size that the axes fused into it can come to
  std::int64_t smallest = 1;         // of those sizes
};

/// A solution whose sizes are still to be found.
struct Draft {
  Solution solution;
  std::vector<AxisFacts> facts;       // per axis
  std::vector<Shape> symbol_lengths;  // of the ellipses around each symbol, outermost first
};

/// Finds the length of each ellipsis and writes out its repetitions. Throws rank errors.
Draft expand_ellipses(const Call& call, const Expression& expression);

/// Turns neighbours within parentheses that occur only together into one axis.
void fuse_neighbours(const Call& call, Draft& draft);

/// Finds the size of each axis. Throws size errors, and semantic errors where the bracketed axes
/// of an operation on coordinates do not add up.
void solve_sizes(const Call& call, const Expression& expression, Draft& draft);

/// Checks the rules of the call's family that depend on sizes. Throws semantic errors.
void check_solution(const Call& call, const Solution& solution);

}  // namespace einloom::notation

// How often each ellipsis repeats.
#pragma once

#include "notation/equations.h"
#include "notation/expression.h"

namespace einloom::notation {

struct Lengths {
  Values of_ellipsis;                       // `unknown` where nothing decides it
  std::vector<std::vector<int>> enclosing;  // the ellipses around each symbol, outermost first
};

/// Works the lengths out from the ranks of the inputs and from lists of sizes, and checks those
/// ranks. Throws rank errors.
Lengths solve_lengths(const Call& call, const Expression& expression);

}  // namespace einloom::notation

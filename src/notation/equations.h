// Whole-number solutions of sum and product equations: the sizes of axes, and the lengths of
// ellipses.
#pragma once

#include "notation/solution.h"

namespace einloom::notation {

inline constexpr std::int64_t unknown = -1;

/// The value of each variable, or `unknown`.
using Values = std::vector<std::int64_t>;

/// Says that `formula`, whose axes are indices into `Values`, comes to `total`.
struct Equation {
  const Dimension* formula;
  std::int64_t total;
};

struct Verdict {
  enum class Kind {
    solved,         // variables that no equation decides are still unknown
    contradiction,  // `equation` cannot hold, given the values found so far
    no_solution,    // the equations that are left cannot hold together
    many_solutions,
    too_entangled,  // the search gave up
  };

  Kind kind = Kind::solved;
  std::size_t equation = 0;
};

/// Fills in the unknown `values`, none below `smallest`. Equations must be at least as many as
/// their unknowns, so that a call never works only because a size happens to be 1 or 2.
Verdict solve_equations(const std::vector<Equation>& equations, std::int64_t smallest,
                        Values& values);

/// The value of `formula`, which has no unknowns. Saturates far above `max_elements`.
std::int64_t evaluate(const Dimension& formula, const Values& values);

std::int64_t saturating_add(std::int64_t a, std::int64_t b);
std::int64_t saturating_multiply(std::int64_t a, std::int64_t b);

}  // namespace einloom::notation

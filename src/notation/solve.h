// The entry points of the notation. Each throws a `NotationError` for a call that is wrong.
#pragma once

#include "notation/call.h"
#include "notation/solution.h"

namespace einloom::notation {

/// Checks `call` and finds the size of every axis. The checks run in this order: syntax, rules
/// that need no shape, ranks, sizes, rules that need sizes. An axis repeated in an input of the
/// solution is a diagonal.
Solution solve(const Call& call);

/// The sizes of the named axes of a call of `Family::axis_query`, in the order of their names.
/// A name under an ellipsis of length zero is left out.
std::vector<Size> solve_axes(const Call& call);

/// Solves NumPy's subscripts, as in "ij,jk->ik". The axes to sum over come out bracketed; a
/// dimension of size 1 that stretches is an empty product.
Solution solve_subscripts(const Call& call);

}  // namespace einloom::notation

// Choosing among the nodes that resemble an activation which the port gets wrong.
#pragma once

#include "inspect/diff/agreements.h"

namespace einloom::inspect {

/// The node that should have held the activation of a trial whose counterpart differs. Along a skip
/// connection all tensors look alike, so after a gross mistake the likest may be another's.
Counterpart place_difference(const Dataflow& flow, const CounterpartFinder& finder,
                             const Agreements& agreements, std::span<const Trial> trials,
                             int number);

}  // namespace einloom::inspect

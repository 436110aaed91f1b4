// Finding the first activation that a port gets wrong, and the node to blame for it.
#pragma once

#include <array>

#include "inspect/diff/trials.h"

namespace einloom::inspect {

struct Blame {
  enum class Kind {
    values,     ///< the node resembles the activation, but differs
    order,      ///< the node has its shape, and its values in another order
    unrelated,  ///< no node resembles the activation, and this one has its size
    shape,      ///< the node that should hold it has another shape
    size,       ///< no node has its size, and this is the next to change the size
    lost_step,  ///< the node holds the activation before, and is used as it is
    lost_sum,   ///< the model adds two activations, and the node does something else with one
  };

  Kind kind = Kind::values;
  const Trial* trial = nullptr;
  /// The node's index in the `Dataflow`.
  int index = 0;
  /// For `values` and `order`: how the node compares.
  std::optional<Counterpart> counterpart;
  /// For `lost_sum`: the one that the node reads, and the one that the model adds to it.
  std::array<const Trial*, 2> terms{};
};

/// An activation without a counterpart is harmless if the nodes that could hold it lead to one that
/// agrees. Otherwise it is so wrong that nothing resembles it, or the port lacks its step.
std::optional<Blame> find_blame(const Dataflow& flow, const CounterpartFinder& finder,
                                std::span<const Trial> trials, std::optional<double> tolerance);

/// The first op after the tensor at `index`, if the port changes each value again, as a stray ReLU
/// would. Turning logits into probabilities, or normalizing an embedding, does not count.
std::optional<int> find_extra_step(const Dataflow& flow, int index);

}  // namespace einloom::inspect

// Reverse-mode differentiation. The gradient's nodes join the trace of the forward ones.
#pragma once

#include "ops/composites.h"

namespace einloom {

/// The gradient of `sum(seeds[i] * outputs[i])` by each of `xs`, or an undefined tensor where no
/// differentiable path leads from it to an output. An undefined seed stands for zeros. Each new
/// node has the site and group of the forward node that it belongs to. The values of the
/// groups that match a pattern of `recomputed` are computed again where they are needed.
///
/// Gradients are f32 throughout, since those of a mean lie below the range of f16.
std::vector<Tensor> backpropagate(Tensors outputs, Tensors seeds, Tensors xs,
                                  std::span<const std::string> recomputed = {});

/// One node, as its gradient rule sees it.
struct Backward {
  const ir::Node& node;
  Tensors x;   // inputs
  Tensors y;   // results
  Tensors dy;  // the results' gradients; at least one is defined
};

/// The gradient by each input. Undefined or missing entries are zero.
std::vector<Tensor> input_gradients(const Backward& backward);

}  // namespace einloom

// The nodes of a graph that is being lifted, and what looks at several of them at once.
#pragma once

#include "lift/lift.h"

namespace einloom::lift {

/// A node that computes, with the values that it read.
struct LiftedNode {
  Node node;
  /// The type in which ggml stores the result.
  DType stored = DType::f32;
  std::vector<Tensor> sources;
  /// For each source, the node whose whole result it is, in any shape. Otherwise null.
  std::vector<const LiftedNode*> producers;
  Tensor result;
};

/// `x` with the values that it has once stored as `dtype`, but still f32. Its gradient is not
/// rounded: in f16, most gradients of a mean would vanish.
Tensor rounded(Tensor x, DType dtype);

/// The product `lifted` as a convolution or as attention, if it ends ggml's spelling of one.
/// Otherwise no tensor. The nodes before it stay in the trace, for whatever else reads them.
Tensor lift_idiom(Builder& builder, const LiftedNode& lifted);

/// The nodes without a gradient through which some of `parameters` reach `results`, and by no
/// other way.
std::vector<const LiftedNode*> nodes_that_cut_off(std::span<const Tensor> parameters,
                                                  std::span<const LiftedNode> nodes,
                                                  std::span<const Tensor> results);

}  // namespace einloom::lift

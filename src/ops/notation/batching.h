// Turns nodes traced for one example into nodes for a batch of them.
#pragma once

#include "ops/builder.h"

namespace einloom::lowering {

/// A value that a function was traced on, and the values of all examples along a first axis.
struct Example {
  Tensor one;
  Tensor all;
};

/// `results` for each of `count` examples, along a new first axis. Each node from `first` on that
/// depends on an example, or draws random numbers, is added again for the whole batch, with its
/// own origin. Call it inside a `Call`.
std::vector<Tensor> batch(Builder& builder, ir::NodeId first, std::int64_t count,
                          const std::vector<Example>& examples, const std::vector<Tensor>& results);

}  // namespace einloom::lowering

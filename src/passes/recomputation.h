// Computing the values of a group a second time, when the backward pass reaches it, so that only
// its inputs are kept until then.
#pragma once

#include "ops/builder.h"

namespace einloom {

/// The full name of each group that has a node, as "block.3" and "block.3.mlp".
std::vector<std::string> group_names(const ir::Graph& graph);

class Recomputation {
 public:
  /// A node belongs to the outermost of its groups whose full name matches one of `patterns`.
  Recomputation(Builder& builder, std::span<const std::string> patterns)
      : builder_(builder), patterns_(patterns) {}

  /// Call it before differentiating a node, with ids that fall. On entering a run of nodes that
  /// belong to one group, it appends copies of them all.
  void reach(ir::NodeId id);
  /// `value` as the gradient of the node that was reached last must read it.
  Tensor read(ir::Value value);

 private:
  /// Empty for a node that is not recomputed.
  std::string group_of(ir::NodeId id) const;
  void copy(ir::NodeId id);

  Builder& builder_;
  std::span<const std::string> patterns_;
  ir::NodeId first_ = 0, last_ = -1;  // of the run
  std::map<std::pair<ir::NodeId, int>, Tensor> copies_;
};

}  // namespace einloom

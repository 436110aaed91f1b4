// A function's nodes as a tree of the groups that they were traced in.
#pragma once

#include "export/nodes.h"

namespace einloom::exporting {

/// A tensor of a `NodeList` that is a node or an argument, or else one of the stored tensors.
struct TensorRef {
  bool is_stored = false;
  int index = 0;
  auto operator<=>(const TensorRef&) const = default;
};

TensorRef reference_to(const NodeList& nodes, int tensor);

/// One stretch of nodes in a group, which becomes a call of a C function.
struct Scope {
  struct Statement {
    enum class Kind { node, update, call };
    Kind kind = Kind::node;
    int index = 0;  // of the tensor, the update or the scope
  };

  std::string group;
  /// What the names of its own weights start with, as "block.3.".
  std::string prefix;
  int parent = -1;
  std::vector<Statement> statements;
  /// What it reads from outside, and the nodes that others read from it.
  std::vector<TensorRef> inputs, outputs;
  // These count the scopes within it too.
  bool has_own_weights = false, has_updates = false;
};

/// The first is the whole function, and each comes after its parent.
std::vector<Scope> scopes_of(const NodeList& nodes, const StoredTensors& tensors);

/// The tensors that a statement reads, other than through a call.
std::vector<TensorRef> operands_of(const NodeList& nodes, Scope::Statement statement);

}  // namespace einloom::exporting

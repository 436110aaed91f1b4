#include "export/c/scopes.h"

#include <algorithm>

namespace einloom::exporting {
namespace {

using Statement = Scope::Statement;
using Groups = std::vector<std::string>;

struct Placed {
  Statement statement;
  std::vector<TensorRef> operands;
  Groups groups;
  /// How many of `groups` it stays in.
  std::size_t depth = 0;
};

std::size_t shared_groups(const Groups& a, const Groups& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

/// How many of `groups` the name starts with.
std::size_t groups_in_name(const Groups& groups, const std::string& name) {
  std::string prefix;
  std::size_t count = 0;
  while (count < groups.size() && name.starts_with(prefix += groups[count] + ".")) ++count;
  return count;
}

std::vector<Placed> statements_of(const NodeList& nodes) {
  std::vector<Placed> all;
  const auto add = [&](Statement statement, const OriginPtr& origin) {
    const Groups groups = origin ? origin->groups : all.empty() ? Groups() : all.back().groups;
    all.push_back({statement, operands_of(nodes, statement), groups, groups.size()});
  };
  for (int tensor = 0; tensor < nodes.roles.size(); ++tensor) {
    if (nodes.roles[tensor].kind == NodeList::Role::Kind::node)
      add({Statement::Kind::node, tensor}, nodes.origins[tensor]);
    for (int i = 0; i < nodes.updates.size(); ++i) {
      if (nodes.updates[i].tensor == tensor)
        add({Statement::Kind::update, i}, nodes.updates[i].origin);
    }
  }
  return all;
}

/// Equal nodes were merged, so the first block holds what all blocks need, as a mask. Such nodes
/// move out of it, as far as what they read allows. Then the first block is like the others.
void hoist_shared_nodes(std::vector<Placed>& all, const StoredTensors& tensors) {
  std::map<int, std::size_t> places;  // of each node
  std::vector<std::size_t> least(all.size());
  std::vector<std::vector<std::size_t>> readers(all.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const TensorRef operand : all[i].operands) {
      if (operand.is_stored) {
        least[i] =
            std::max(least[i], groups_in_name(all[i].groups, tensors.all()[operand.index].name));
      } else if (const auto source = places.find(operand.index); source != places.end()) {
        const std::size_t shared = shared_groups(all[i].groups, all[source->second].groups);
        least[i] = std::max(least[i], std::min(least[source->second], shared));
        readers[source->second].push_back(i);
      }
    }
    if (all[i].statement.kind == Statement::Kind::node) places[all[i].statement.index] = i;
  }
  for (std::size_t i = all.size(); i-- > 0;) {
    Placed& own = all[i];
    std::size_t wanted = own.depth;
    bool is_read_inside = false;
    for (const std::size_t reader : readers[i]) {
      const std::size_t shared = shared_groups(own.groups, all[reader].groups);
      wanted = std::min({wanted, shared, all[reader].depth});
      is_read_inside |= shared == own.groups.size() || all[reader].depth < shared;
    }
    if (is_read_inside) own.depth = std::max(wanted, least[i]);
  }
}

void add_once(std::vector<TensorRef>& list, TensorRef tensor) {
  if (std::ranges::count(list, tensor) == 0) list.push_back(tensor);
}

class ScopeTree {
 public:
  ScopeTree(const NodeList& nodes, const StoredTensors& tensors)
      : tensors_(tensors), homes_(nodes.roles.size()) {}

  void add(const Placed& placed) {
    std::size_t kept = 0;
    while (kept + 1 < open_.size() && kept < placed.groups.size() &&
           scopes_[open_[kept + 1]].group == placed.groups[kept])
      ++kept;
    open_.resize(kept + 1);
    while (open_.size() <= placed.depth) open(placed.groups[open_.size() - 1]);
    const int home = open_[placed.depth];
    std::vector<Statement>& statements = scopes_[home].statements;
    // A node that has moved out of an open scope comes before its call.
    statements.insert(statements.end() - (home != open_.back() ? 1 : 0), placed.statement);
    for (const TensorRef operand : placed.operands) connect(operand, home);
    if (placed.statement.kind == Statement::Kind::node) {
      homes_[placed.statement.index] = home;
    } else {
      for (int scope = home; scope >= 0; scope = scopes_[scope].parent)
        scopes_[scope].has_updates = true;
    }
  }

  /// Passes the tensor from where it is made to `reader`.
  void connect(TensorRef tensor, int reader) {
    const auto holds = [&](int scope) {
      if (tensor.is_stored)
        return tensors_.all()[tensor.index].name.starts_with(scopes_[scope].prefix);
      int home = homes_[tensor.index];
      while (home > scope) home = scopes_[home].parent;
      return home == scope;
    };
    for (; !holds(reader); reader = scopes_[reader].parent)
      add_once(scopes_[reader].inputs, tensor);
    if (tensor.is_stored) {
      for (; reader >= 0; reader = scopes_[reader].parent) scopes_[reader].has_own_weights = true;
      return;
    }
    for (int scope = homes_[tensor.index]; scope != reader; scope = scopes_[scope].parent)
      add_once(scopes_[scope].outputs, tensor);
  }

  std::vector<Scope> finish() && {
    for (Scope& scope : scopes_) std::ranges::sort(scope.outputs);
    return std::move(scopes_);
  }

 private:
  void open(const std::string& group) {
    const int parent = open_.back(), index = static_cast<int>(scopes_.size());
    scopes_[parent].statements.push_back({Statement::Kind::call, index});
    scopes_.push_back({group, scopes_[parent].prefix + group + ".", parent});
    open_.push_back(index);
  }

  const StoredTensors& tensors_;
  std::vector<Scope> scopes_ = {Scope()};
  std::vector<int> open_ = {0};
  std::vector<int> homes_;  // the scope of each node
};

}  // namespace

TensorRef reference_to(const NodeList& nodes, int tensor) {
  const NodeList::Role role = nodes.roles[tensor];
  return role.kind == NodeList::Role::Kind::stored ? TensorRef{true, role.index}
                                                   : TensorRef{false, tensor};
}

std::vector<TensorRef> operands_of(const NodeList& nodes, Statement statement) {
  std::vector<TensorRef> operands;
  if (statement.kind == Statement::Kind::update) {
    const NodeList::Update& update = nodes.updates[statement.index];
    operands = {{true, update.state}, reference_to(nodes, update.tensor)};
  } else if (statement.kind == Statement::Kind::node) {
    for (const int source : nodes.graph.tensors[statement.index].sources) {
      if (source != capture::none && source != statement.index)
        operands.push_back(reference_to(nodes, source));
    }
  }
  return operands;
}

std::vector<Scope> scopes_of(const NodeList& nodes, const StoredTensors& tensors) {
  std::vector<Placed> statements = statements_of(nodes);
  hoist_shared_nodes(statements, tensors);
  ScopeTree tree(nodes, tensors);
  for (const Placed& placed : statements) tree.add(placed);
  for (const int output : nodes.outputs) tree.connect(reference_to(nodes, output), 0);
  return std::move(tree).finish();
}

}  // namespace einloom::exporting

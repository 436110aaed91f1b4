// The tensors that an export keeps: weights, state, and what is computed from weights alone.
#pragma once

#include <set>
#include <unordered_map>

#include "export/source_model.h"

namespace einloom::exporting {

struct StoredTensor {
  /// How the graphs read it. Each allows fewer types than the one before.
  enum class Use { table, matrix, kernel, other };

  std::string name;
  Type type;
  bool is_state = false;
  /// The weights that it is made of.
  std::set<std::string> weights;
  /// Its values, unless it is one of the model's own tensors.
  std::shared_ptr<const Array> computed;
  /// The smallest and the largest element. NaN if there is one.
  double low = 0, high = 0;
  Use use = Use::table;
  /// Divides the length of its rows, in whichever shape it is read.
  std::int64_t row_divisor = 0;

  bool is_in_file() const { return !is_state || low != 0 || high != 0; }
};

/// Identifies the value of a node that depends on no argument and no state.
using NodeKey = std::uint64_t;
using NodeKeys = std::set<NodeKey>;

/// The nodes that all of `graphs` have. For one function at several sizes, those that can be
/// stored.
NodeKeys common_static_nodes(std::span<const ir::Graph> graphs);

class StoredTensors {
 public:
  explicit StoredTensors(const SourceModel& source) : source_(source) {}

  /// `graph` with an input in place of each of `storable` that the other nodes read. Apart from the
  /// arguments and a random key, the inputs are named as the tensors here. If it `may_add`, those
  /// that are new are computed, and their uses noted. Else it gives nothing if one is new.
  std::optional<ir::Graph> fold(const ir::Graph& graph, const NodeKeys& storable, bool may_add);

  const std::vector<StoredTensor>& all() const { return tensors_; }
  int index_of(const std::string& name) const { return by_name_.at(name); }
  Array values(const StoredTensor& tensor) const {
    return tensor.computed ? *tensor.computed : source_.values(tensor.name);
  }

 private:
  int add(const ir::Graph& graph, ir::NodeId id, NodeKey key);
  void note_uses(const ir::Graph& folded);

  const SourceModel& source_;
  std::vector<StoredTensor> tensors_;
  std::unordered_map<NodeKey, int> by_key_;
  std::unordered_map<std::string, int> by_name_;
};

}  // namespace einloom::exporting

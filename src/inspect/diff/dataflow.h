// What was computed from what, across all the graphs of a capture.
#pragma once

#include <einloom/types.h>

#include <functional>
#include <map>

#include "capture/reader.h"

namespace einloom::inspect {

/// A node's result, or a leaf that a node reads.
struct FlowTensor {
  std::int64_t graph = 0;
  /// The node that made it. For a leaf, the first that reads it.
  int node = 0;
  int tensor = 0;
  /// As `op_description` and `essential_shape`.
  std::string op;
  Shape shape;
  bool holds_integers = false;
  /// False for leaves, views and copies.
  bool computes = false;
  /// Whether the program hands it out: nothing reads it, and it is no write to a cache.
  bool is_result = false;
  /// Indices in the `Dataflow`. The root is the tensor whose elements a view or a copy shows.
  int root = 0;
  std::vector<int> sources, readers;
};

/// Unlike a graph's own edges, it also follows values through a cache and into a later graph.
/// Tensors are numbered in order of execution.
class Dataflow {
 public:
  Dataflow(const capture::Reader& reader, std::span<const std::int64_t> graphs);

  int size() const { return static_cast<int>(tensors_.size()); }
  const FlowTensor& operator[](int index) const { return tensors_[index]; }
  int index_of(std::int64_t graph, int tensor) const { return indices_.at(graph)[tensor]; }

  /// Visits a tensor and those computed from it, in order, until `visit` returns false.
  void follow(int start, const std::function<bool(int)>& visit) const;
  /// The ops that compute with a tensor or with a view of it, in order.
  std::vector<int> uses(int index) const;
  /// `capture::none` if there is none.
  int first_use(int index) const;
  /// The results that have the same root as a tensor.
  std::vector<int> results_showing(int index) const;
  /// For each tensor, whether it is marked or a marked one was computed from it.
  std::vector<bool> with_ancestors(std::vector<bool> marked) const;
  /// For each tensor, whether it is marked or was computed from a marked one.
  std::vector<bool> with_descendants(std::vector<bool> marked) const;
  /// For each tensor, whether the one at `index` was computed from it.
  std::vector<bool> leading_to(int index) const;

 private:
  void add_graph(const capture::GraphRecord& graph, std::map<capture::ValueId, int>& handed_on);
  int add(const capture::GraphRecord& graph, int node, int tensor, std::vector<int> sources);

  std::vector<FlowTensor> tensors_;
  std::map<std::int64_t, std::vector<int>> indices_;
};

}  // namespace einloom::inspect

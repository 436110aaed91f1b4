// One forward graph of the program's, and the memory that ggml's scheduler would give its tensors.
#pragma once

#include <map>

#include "ggml_opt/tensors.h"
#include "lift/graph.h"

namespace einloom::ggml_opt {

/// The memory of the tensors that a dynamic graph leaves unallocated. Every graph of one structure
/// gets the same, so that its compiled step finds them in place.
using Allocations = std::map<int, OwnedTensor>;

class Model {
 public:
  /// `order` is the graph of `ggml_opt_prepare_alloc`, or null for a static one.
  Model(ggml_cgraph* order, ggml_tensor& outputs);

  const ggml_tensor& outputs() const { return *results_.front(); }
  /// Its results are the outputs, then `kept()`.
  const lift::Graph& graph() const { return graph_; }
  /// The nodes whose values the program may read: those that hold the outputs, and the tensors that
  /// `ggml_set_output` has marked.
  std::span<ggml_tensor* const> kept() const { return std::span(results_).subspan(1); }
  std::vector<ggml_tensor*> parameters() const;
  /// The size of all nodes together, as a measure of what a compiled step holds.
  std::size_t bytes() const;

  /// Gives memory to a static graph's outputs.
  void allocate_static(ggml_backend_buffer_type_t memory) const;
  /// Gives memory to a dynamic graph's inputs and outputs.
  void allocate_dynamic(ggml_backend_buffer_type_t memory, Allocations& allocations) const;

 private:
  std::vector<ggml_tensor*> nodes_;
  std::vector<ggml_tensor*> readable_;  // the outputs, and the marked nodes
  std::vector<ggml_tensor*> results_;
  lift::Graph graph_;
};

}  // namespace einloom::ggml_opt

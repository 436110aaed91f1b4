// Some nodes of a graph, cut out with all that they read.
#pragma once

#include <functional>

#include "inspect/referee/operation.h"

namespace einloom::inspect {

/// A capture may ask for more.
inline constexpr int most_threads = 256;

/// Views keep their offset modulo this, since kernels choose their path by alignment.
inline constexpr std::int64_t view_alignment = 256;

/// A graph that starts from the values that its nodes had as inputs when they were recorded.
///
/// What the nodes read from elsewhere has the op NONE, and the COMPUTE flag if a node made it. What
/// is needed afterwards has the OUTPUT flag, which keeps fusion from leaving it out. Memory of
/// which the nodes see only views belongs to a stand-in: an i8 tensor around those views.
struct Excerpt {
  /// Holds no values.
  capture::GraphRecord graph;
  /// The number that each node had in the capture.
  std::vector<int> origins;
  /// By tensor: for an input that owns its memory, what that holds at the start.
  std::vector<std::function<Bytes()>> inputs;

  const capture::TensorRecord& result(int node) const {
    return graph.tensors[graph.nodes[node].tensor];
  }
  /// The tensor that owns the memory of `tensor`, which may be itself.
  int owner(int tensor) const;
  /// The nodes that are no views.
  std::vector<int> computing_nodes() const;
  /// Whether the whole result of a node is needed once the excerpt has run.
  bool keeps(int node) const;
  /// The elements of an input, or of a view of one, at the start.
  View input(int tensor) const;
};

/// Whether a tensor is an input that a node outside the excerpt made.
inline bool was_computed(const capture::TensorRecord& tensor) {
  return tensor.op == "NONE" && (tensor.flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
}

/// Where the first element of `tensor` lies in the memory of its owner.
std::int64_t offset_in_owner(const capture::TensorRecord& tensor);

/// `nodes` ascend, and each is a view or has passed `load_operation`. `reader` must outlive the
/// result, which reads values only when they are asked for.
Excerpt cut(const capture::Reader& reader, const capture::GraphRecord& graph,
            std::span<const int> nodes);

/// Makes the places of views, and the sizes of buffers, follow the tensors that own memory.
void settle_places(Excerpt& excerpt);

/// The first node that might be given an index outside its tensor, or `none`. Computed indices are
/// trusted only where they come from sorting.
int find_unsafe_node(const Excerpt& excerpt);

}  // namespace einloom::inspect

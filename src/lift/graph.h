// A whole ggml graph as einloom ops.
#pragma once

#include <ggml.h>

#include <functional>
#include <optional>

#include "capture/records.h"
#include "lift/lift.h"
#include "ops/builder.h"

namespace einloom::lift {

/// A tensor that no op makes and that is no view: a weight, an input, a mask, a cache.
struct Leaf {
  ggml_tensor* tensor = nullptr;
  bool is_parameter = false;
  /// False if the graph uses only its shape, or overwrites all of it first. It may have no data.
  bool is_read = false;
  /// By an in-place op, or by a copy into it or into a view of it.
  bool is_written = false;
};

/// Gives the contents of `Graph::leaves()[index]` before the graph runs, in any shape that has its
/// elements in order. The type is that of `stored_type`, or f32 for any float or quantized leaf.
using LeafSource = std::function<Tensor(int index)>;

struct Lifted {
  /// As they are once every node has run: f32 or i32, on four axes.
  std::vector<Tensor> results;
  /// For each leaf, its new contents as `stored_type` has them, or no tensor if it is not written.
  std::vector<Tensor> written;
};

struct GraphOptions {
  /// Its nodes run first, in its order, whether or not a result depends on them. Without it, the
  /// order is the one that `ggml_build_forward_expand` gives the results.
  ggml_cgraph* order = nullptr;
  /// The same, for tensors that are in no `ggml_cgraph`.
  std::span<ggml_tensor* const> listed;
  /// Without it, the leaves that `ggml_set_param` has marked.
  std::optional<std::span<ggml_tensor* const>> parameters;
};

/// For a caller that knows more about a graph than its nodes say. Either may be empty.
struct Hooks {
  /// The result of a node in place of its rule's, or no tensor.
  std::function<Tensor(const ggml_tensor&, const Node&, std::span<const Tensor> sources)> result;
  /// A group around a tensor's own.
  std::function<std::string(const ggml_tensor&)> group;
};

/// The structure of a ggml graph. Making one traces nothing and reads no data, so it is cheap
/// enough for every step of a dynamic graph.
class Graph {
 public:
  explicit Graph(std::span<ggml_tensor* const> results, const GraphOptions& options = {});

  /// Equal for two graphs that lift alike, whatever their addresses, names and data.
  std::string key() const;
  /// In an order that depends only on the key.
  const std::vector<Leaf>& leaves() const { return leaves_; }

  /// Adds the graph to a trace, while its tensors still exist. `source` is called once for each
  /// leaf that is read, in order. Each new node has its ggml tensor's name as its innermost group.
  ///
  /// Throws one `Error` that lists every tensor in the way. In a trace for training, these include
  /// the ops without a gradient that cut a parameter off from all results.
  Lifted lift(Builder& builder, const LeafSource& source, const Hooks& hooks = {},
              Here here = Here::current()) const;

 private:
  friend class Lifting;

  /// The tensor whose memory this one lies in, which is itself unless it is a view.
  int owner(int position) const;
  void find_leaves();

  /// In the order of execution. They have no names, and of the flags only PARAM.
  std::vector<capture::TensorRecord> records_;
  std::vector<ggml_tensor*> tensors_;
  std::vector<int> results_;
  std::vector<Leaf> leaves_;
};

/// Not for an empty name, nor for those that ggml makes up, such as "node_3" and " (view)".
bool has_own_name(const ggml_tensor& tensor);

/// The type of the values of a ggml type, if einloom can read it: f32 for quantized ones.
std::optional<DType> value_type(ggml_type type);

/// How `Weights` hold a leaf: without leading axes of size 1, and with i64 as i32. Throws for a
/// type that einloom lacks, which `Graph::lift` reports with the rest and never asks for.
Stored stored_type(const ggml_tensor& leaf);

/// The data of a leaf in host memory or in any back end's buffer, as `stored_type` has it.
Array read_leaf(const ggml_tensor& leaf);
/// Overwrites the data of a leaf with `contents`, which are as `stored_type` has them.
void write_leaf(ggml_tensor& leaf, const Array& contents);

}  // namespace einloom::lift

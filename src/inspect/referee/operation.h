// One node of a capture with its inputs, checked so that it is safe to compute.
#pragma once

#include <einloom/error.h>

#include <functional>

#include "capture/reader.h"
#include "ggml_ops/table.h"
#include "inspect/referee/view.h"
#include "ir/graph.h"
#include "lift/lift.h"

namespace einloom::inspect {

/// Says why a node cannot be computed again, although its capture is sound.
class Unfit : public Error {
 public:
  using Error::Error;
};

/// The device has no kernel for a node.
class Unsupported : public Unfit {
 public:
  using Unfit::Unfit;
};

/// A node's record, with all of the values that it read or a piece of them. It must not outlive the
/// graph.
struct Operation {
  const capture::GraphRecord* graph = nullptr;
  /// Says what is computed. The types and shapes of a piece are those of its views.
  const capture::TensorRecord* record = nullptr;
  std::vector<View> sources;
  /// Without bytes until someone has computed it.
  View result;

  const std::string& op() const { return op_description(*record); }
  const ggml_ops::Op& facts() const { return *ggml_ops::find_op(op()); }
  /// Of the ggml that made it.
  ggml_ops::Version version() const { return ggml_ops::parse_version(graph->ggml_version); }
  /// The word of the parameter with this name, or 0 if the op has none.
  std::int32_t parameter(std::string_view name) const;

  bool has(std::size_t source) const {
    return source < sources.size() && sources[source].defined();
  }
};

using ggml_ops::ignores_values;

/// An op without parameters, to which a piece of another comes down.
const capture::TensorRecord* bare_record(std::string_view op);

/// A node that computes. Throws `Unfit` if something of it is not in the table of ops, or it lacks
/// an input, has a type that this ggml cannot read, or has shapes, strides or parameters that do
/// not fit its op.
Operation load_operation(const capture::Reader& reader, const capture::GraphRecord& graph,
                         const capture::NodeRecord& node);

/// The same, with `value_of(i)` as each source whose values are read.
Operation make_operation(const capture::GraphRecord& graph, const capture::TensorRecord& tensor,
                         const std::function<View(std::size_t)>& value_of);

/// Whether the result of `op` is the places of some elements in each row of its source.
bool sorts(std::string_view op);

/// Whether two tensors shared bytes of a buffer.
bool overlap(const capture::TensorRecord& a, const capture::TensorRecord& b);

/// A source whose elements must be less than `count`, and at least `least`.
struct IndexUse {
  /// Its place among the sources, and in the graph.
  int source = 0, tensor = 0;
  std::int64_t count = 0, least = 0;
};

/// For a node that has passed `make_operation`.
std::optional<IndexUse> index_use(const capture::GraphRecord& graph,
                                  const capture::TensorRecord& tensor);

/// Describes the first index that points outside its tensor. Empty if there is none.
std::string find_stray_index(const Operation& operation);

/// The op as a graph of primitives, whose inputs are the defined sources. Throws `Unfit`.
ir::Graph lifted_graph(const Operation& operation);

/// The elements of the result that a right kernel may leave unwritten.
lift::Stretch optional_elements(const Operation& operation);

}  // namespace einloom::inspect

// One node of a capture with its inputs, checked so that it is safe to compute.
#pragma once

#include <einloom/error.h>

#include <functional>

#include "capture/reader.h"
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

/// An op, or a piece of one, with the values that it read.
struct Operation {
  /// As `ggml_op_desc` gives it.
  std::string op;
  std::array<std::int32_t, 16> parameters{};
  std::vector<View> sources;
  /// Without bytes until someone has computed it.
  View result;

  bool has(std::size_t source) const {
    return source < sources.size() && sources[source].defined();
  }
};

using lift::ignores_values;

/// A node that computes. Throws `Unfit` if it is custom, lacks an input, has a type that this ggml
/// cannot read, or has shapes, strides or parameters that do not fit its op.
Operation load_operation(const capture::Reader& reader, const capture::GraphRecord& graph,
                         const capture::NodeRecord& node);

/// The same, with `value_of(i)` as each source whose values are read.
Operation make_operation(const capture::GraphRecord& graph, const capture::TensorRecord& tensor,
                         const std::function<View(std::size_t)>& value_of);

/// Whether the result of `op` is the places of some elements in each row of its source.
bool sorts(std::string_view op);

/// Whether two tensors shared bytes of a buffer.
bool overlap(const capture::TensorRecord& a, const capture::TensorRecord& b);

/// A source whose elements must be less than `count`, and not negative.
struct IndexUse {
  int tensor = 0;
  std::int64_t count = 0;
};

/// For a node that has passed `make_operation`.
std::optional<IndexUse> index_use(const capture::GraphRecord& graph,
                                  const capture::TensorRecord& tensor);

/// Describes the first index that points outside its tensor. Empty if there is none.
std::string find_stray_index(const Operation& operation);

/// The op as a graph of primitives, whose inputs are the defined sources. Throws `Unfit`.
ir::Graph lifted_graph(const Operation& operation);

}  // namespace einloom::inspect

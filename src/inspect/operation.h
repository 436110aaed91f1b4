// One node of a capture with its inputs, checked so that it is safe to compute.
#pragma once

#include <einloom/error.h>

#include "capture/reader.h"
#include "inspect/view.h"
#include "ir/graph.h"
#include "lift/lift.h"

namespace einloom::inspect {

/// Says why a node cannot be computed again, although its capture is sound.
class Unfit : public Error {
 public:
  using Error::Error;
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

/// Whether `op` reads only the shape of a source, as CPY does of its destination.
bool ignores_values(std::string_view op, std::size_t source);

/// A node that computes. Throws `Unfit` if it is custom, lacks an input, has a type that this ggml
/// cannot read, or has shapes, strides or parameters that do not fit its op.
Operation load_operation(const capture::Reader& reader, const capture::GraphRecord& graph,
                         const capture::NodeRecord& node);

/// Describes the first index that points outside its tensor. Empty if there is none.
std::string find_stray_index(const Operation& operation);

/// The op as a graph of primitives, whose inputs are the defined sources. Throws `Unfit`.
ir::Graph lifted_graph(const Operation& operation);

}  // namespace einloom::inspect

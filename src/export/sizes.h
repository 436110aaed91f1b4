// From static shapes to run-time sizes. A function is lowered at three sizes of each axis, which
// give a formula for each number in its nodes. Lowerings across the whole range then test those.
#pragma once

#include "export/formula.h"
#include "export/nodes.h"
#include "ggml_ops/printer.h"

namespace einloom::exporting {

/// A function's nodes for all of its sizes.
struct SizedFunction {
  const Signature* signature = nullptr;
  /// Its numbers are only typical ones.
  NodeList nodes;
  /// For each tensor, by `ggml_ops::slot`.
  std::vector<std::array<Formula, ggml_ops::slot::count>> numbers;
  std::vector<std::vector<Formula>> result_shapes;
  /// The lowest and the highest of each of `nodes.checks.ranges`.
  std::vector<std::array<Formula, 2>> ranges;
  /// Where the function has other nodes, so that only running these can tell if they are right.
  std::set<AxisSizes> doubtful;
};

/// Whether this number of a tensor is a float.
bool is_float_slot(const capture::TensorRecord& tensor, int slot);

/// A few sizes at which nothing but a constant is the same. The first is an ordinary one.
std::vector<AxisSizes> sample_sizes(const Signature& signature);

/// Throws, with the user's line, if a node or a number follows no formula.
SizedFunction fit_sizes(FunctionLowering& lowering, std::span<const ggml_type> types);

}  // namespace einloom::exporting

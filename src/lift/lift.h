// ggml's ops as einloom ops, one node at a time.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "ggml_ops/version.h"
#include "ops/builder.h"

namespace einloom::lift {

/// What a ggml node says about itself, apart from its sources.
struct Node {
  /// As `ggml_op_desc` gives it, so "GELU" and "SWIGLU" in place of "UNARY" and "GLU".
  std::string op;
  /// The words of `op_params`.
  std::array<std::int32_t, 16> parameters{};
  /// Of the result: four axes, outermost first, and f32 for every float or quantized type.
  Type type;
  /// Of the ggml that made it.
  ggml_ops::Version version;
};

/// Whether `lift` knows the op that `ggml_op_desc` calls `op`.
bool has_rule(std::string_view op);

/// Every op that `lift` knows.
std::vector<std::string_view> ops_with_rules();

/// Why ggml's back ends may each give another result for `node`. Empty if they may not.
std::string_view why_unspecified(const Node& node);

/// The result of `node`, before it is rounded to the type in which ggml stores it.
///
/// `sources` are in the order of `src`, with an undefined tensor for a null one. Each holds its
/// elements in logical order on four axes, as f32 or i32. Throws an `Error` unless the sources,
/// the parameters and the result's type fit each other.
Tensor lift(Builder& builder, const Node& node, std::span<const Tensor> sources);

/// The same result, from a composite or from slices wherever the parameters allow it.
Tensor lift_for_speed(Builder& builder, const Node& node, std::span<const Tensor> sources);

/// Elements of a result, in logical order.
struct Stretch {
  std::int64_t start = 0, end = 0;
};

/// The elements that a kernel may leave unwritten, for a node that `lift` takes.
Stretch optional_elements(Builder& builder, const Node& node, std::span<const Tensor> sources);

/// What OPT_STEP_ADAMW leaves in its sources 2 and 3.
std::array<Tensor, 2> adamw_moments(Builder& builder, const Node& node,
                                    std::span<const Tensor> sources);

}  // namespace einloom::lift

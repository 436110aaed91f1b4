// The oracle: every primitive as plain float64 loops, sharing no code with a fast target.
#pragma once

#include "ir/graph.h"

namespace einloom::reference {

/// A tensor's elements in row-major order, whatever its type. f32 values are not rounded.
using Values = std::vector<double>;

double evaluate_scalar(ir::Scalar scalar, DType operand_type, std::span<const double> x);

/// The same for each element of operands that have one size.
Values evaluate_scalars(ir::Scalar scalar, DType operand_type,
                        std::span<const Values* const> operands);

/// The result of one node that is neither an input nor a composite.
Values evaluate_node(const ir::Graph& graph, const ir::Node& node,
                     std::span<const Values* const> inputs);

/// The values of `graph.roots()`, given those of `graph.inputs`. The graph has no composites.
std::vector<Values> evaluate(const ir::Graph& graph, const std::vector<Values>& inputs);

}  // namespace einloom::reference

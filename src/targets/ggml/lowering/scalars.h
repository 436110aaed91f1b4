// The graph's elementwise nodes.
#pragma once

#include "ir/scalar.h"
#include "targets/ggml/value.h"

namespace einloom::ggml_target {

/// `dtype` is that of the last operand.
Value scalar_function(ir::Scalar scalar, DType dtype, std::span<const Value> operands);
Value cast(const Value& x, DType from, DType to);

/// The ggml type of a tensor that enters or leaves a graph. ggml has no bool and no u8.
ggml_type storage_for(DType dtype);
/// What the type alone says of the elements.
Bounds bounds_of(DType dtype);

}  // namespace einloom::ggml_target

// The checks that stand between a file and any code that follows its indices and strides.
#pragma once

#include "capture/records.h"

namespace einloom::capture {

/// Throws an `Error` unless sizes and strides are not negative, rows are whole blocks, the elements
/// and the span stay within `max_span_bytes`, and the type's block is as this ggml has it. A type
/// that this ggml does not know passes.
void validate_layout(const TensorRecord& tensor);

/// Throws an `Error` unless every layout is valid, every index is in range, sources come before
/// their nodes, and views and placed tensors lie inside their owners and buffers. It does not check
/// that an op's sources, parameters or index values suit that op.
void validate(const GraphRecord& graph);

}  // namespace einloom::capture

// A capture's nodes and values as other programs get them, from `info`, `export` and Python.
#pragma once

#include "capture/reader.h"
#include "print_json.h"
#include "storage/interchange.h"

namespace einloom::tools {

Json describe_node(const capture::GraphRecord& graph, std::size_t index);

/// In NumPy's order, without leading ones.
Shape exported_shape(const capture::TensorRecord& tensor);

bool has_value(const capture::TensorRecord& tensor, capture::ValueId value);

/// The tensor without a name. Quantized types become f32, as does bf16 for NumPy, which lacks it.
/// Throws if the type is unknown. `reader` must outlive the result.
ExportedTensor exported_tensor(const capture::Reader& reader, const capture::TensorRecord& tensor,
                               capture::ValueId value, bool for_numpy);

}  // namespace einloom::tools

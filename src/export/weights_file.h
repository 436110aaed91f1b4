// The GGUF file of an export, and the type that each tensor has in it.
#pragma once

#include <ggml.h>

#include "export/tensors.h"
#include "storage/output.h"

namespace einloom::exporting {

/// `ExportOptions::type`, in capitals or not. Throws if an export cannot have it.
ggml_type storage_type_named(const std::string& name);

/// For each tensor, `wanted` or the nearest type that suits its shape, values and use.
std::vector<ggml_type> storage_types(const StoredTensors& tensors, ggml_type wanted,
                                     std::span<const std::string> keep_f32);

/// The name itself, if ggml can hold it. Else a checksum of it, and its end.
std::string name_in_file(const std::string& name);

void write_weights_file(const std::string& path, const std::string& model_name,
                        const StoredTensors& tensors, std::span<const ggml_type> types);

extern const OutputKind weights_file_kind;

}  // namespace einloom::exporting

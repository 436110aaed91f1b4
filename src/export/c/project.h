// The text files of an export.
#pragma once

#include <ggml.h>

#include "export/c/interface.h"
#include "storage/output.h"

namespace einloom::exporting {

/// The library's header, its source and its runtime, the command, and the CMake project.
std::vector<std::string> source_file_names(const std::string& model_name);

/// Their contents, in that order. `types` are those of the tensors.
std::vector<std::string> source_files(const Interface& interface,
                                      std::span<const SizedFunction> functions,
                                      const StoredTensors& tensors,
                                      std::span<const ggml_type> types);

/// Each file's first line has a checksum of the rest, so that one which was edited is no such file.
extern const OutputKind source_file_kind;

}  // namespace einloom::exporting

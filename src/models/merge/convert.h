// A whole run of `einloom convert`.
#pragma once

#include <string>
#include <vector>

namespace einloom::models {

/// The options of the command, under the same names.
struct ConvertOptions {
  std::string model, adapter, output;
};

/// Writes a GGUF adapter in PEFT's form, or the reverse. Returns the names of the tensors that it
/// left out, since llama.cpp does not apply them.
std::vector<std::string> convert_adapter(const ConvertOptions& options);

}  // namespace einloom::models

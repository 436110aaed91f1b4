// An emitter's steps as a C function, with their sites as comments.
#pragma once

#include "targets/ggml/emitter.h"

namespace einloom::ggml_target {

/// A tensor that the function takes.
struct Parameter {
  const ggml_tensor* tensor = nullptr;
  std::string meaning;
};

/// A function called `name` that takes a context and the parameters, and makes the steps. It
/// returns a single result, and stores several in an array, which is its last parameter.
std::string to_c_text(std::string_view name, std::span<const Parameter> parameters,
                      std::span<const EmittedNode> steps, std::span<ggml_tensor* const> results);

}  // namespace einloom::ggml_target

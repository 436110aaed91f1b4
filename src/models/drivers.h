// Keeping GPU drivers out of a process that runs llama.cpp on the CPU.
#pragma once

#include <cstdlib>
#include <string_view>

namespace einloom::models {

/// llama.cpp starts every back end of ggml, and a Vulkan driver takes tens of MB. A program that
/// computes only on `device` calls this before it uses ggml.
inline void skip_unused_drivers(std::string_view device) {
  if (device == "cpu" || device == "cuda") setenv("GGML_DISABLE_VULKAN", "1", /*replace=*/0);
}

}  // namespace einloom::models

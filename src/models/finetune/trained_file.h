// The GGUF files that fine-tuning hands to llama.cpp. Each is replaced whole or not at all.
#pragma once

#include <einloom/weights.h>

#include "models/architecture.h"

namespace einloom::models {

/// Writes every `NAME.lora_a` and `NAME.lora_b` as an adapter for `--lora`.
void write_adapter(const std::string& path, const Weights& weights, const Architecture& model,
                   double alpha);

/// Throws if the file has a tensor that cannot be trained, such as a quantized one.
void check_float_model(const std::string& base);

/// Sets every tensor of such a file as f32, in which small steps are not lost.
void load_as_f32(Weights& weights, const std::string& base);

/// Writes a copy of `base`, with its keys and types, that has the values of `weights`.
void write_full_model(const std::string& path, const Weights& weights, const std::string& base);

}  // namespace einloom::models

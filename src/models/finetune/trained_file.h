// The GGUF files that fine-tuning hands to llama.cpp. Each is replaced whole or not at all.
#pragma once

#include <einloom/weights.h>

#include "models/architecture.h"

namespace einloom::models {

/// Writes every `NAME.lora_a` and `NAME.lora_b` as an adapter for `--lora`.
void write_adapter(const std::string& path, const Weights& weights, const Architecture& model,
                   double alpha);

/// Sets every trainable tensor of the file as f32, in which small steps are not lost. Throws if
/// any is quantized.
void load_for_full_training(Weights& weights, const std::string& base);

/// Writes a copy of `base`, with its keys and types, that has the values of `weights`.
void write_full_model(const std::string& path, const Weights& weights, const std::string& base);

}  // namespace einloom::models

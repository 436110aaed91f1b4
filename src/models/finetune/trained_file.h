// The GGUF files that fine-tuning hands to llama.cpp. Each is replaced whole or not at all.
#pragma once

#include <einloom/weights.h>

#include "models/finetune/lora_adapter.h"
#include "models/gguf_model.h"
#include "storage/output.h"

namespace einloom::models {

extern const OutputKind adapter_output, full_model_output;

/// Whether `key` of a GGUF file holds the CRC-32 of its tensors.
bool has_checksum_of_tensors(std::string_view file, std::string_view key);

/// Writes every `NAME.lora_a` and `NAME.lora_b` as an adapter for `--lora`. `description` has all
/// but the weights.
void write_adapter(const Output& output, const Weights& weights, LoraAdapter description);

/// Throws if the file has a tensor that cannot be trained, such as a quantized one.
void check_float_model(const GgufModel& base);

/// Sets every tensor of such a file as f32, in which small steps are not lost.
void load_as_f32(Weights& weights, const GgufModel& base);

/// Writes a model with the keys of `base` and the values of `weights`. They stay f32: most steps of
/// fine-tuning are so small that 16 bits would round a weight back to the base's.
/// A `chat_template` takes the place of the base's.
void write_full_model(const Output& output, const Weights& weights, const GgufModel& base,
                      const std::string& chat_template);

}  // namespace einloom::models

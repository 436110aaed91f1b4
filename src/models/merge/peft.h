// Adapters in the form of Hugging Face's PEFT: a folder with adapter_config.json and
// adapter_model.safetensors.
#pragma once

#include <string>

#include "models/finetune/lora_adapter.h"

namespace einloom::models {

/// Whether the path is a folder, or names one of PEFT's two files.
bool is_peft_adapter(const std::string& path);

/// An adapter in either form, which fits the model. Throws if a GGUF adapter cannot do all that
/// PEFT would do with it.
LoraAdapter read_any_adapter(const std::string& path, const GgufModel& model);

/// Creates the folder. It replaces only files that it wrote.
void write_peft_adapter(const std::string& folder, const LoraAdapter& adapter,
                        const GgufModel& model);

}  // namespace einloom::models

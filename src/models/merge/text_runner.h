// Running a model in llama.cpp, which knows every architecture and is what the user will run.
#pragma once

#include <functional>
#include <span>

#include "models/finetune/libllama.h"
#include "models/finetune/lora_adapter.h"
#include "models/finetune/sequence.h"

namespace einloom::models {

/// One pass over some text.
struct Pass {
  /// How many times the adapter counts.
  float strength = 1;
  /// Gets the logits that predict each learned token.
  std::function<void(std::span<const float>)> on_logits;
  /// Gets each vector that an adapted matrix is multiplied by.
  std::function<void(const std::string& weight, std::span<const float>)> on_input;
};

class TextRunner {
 public:
  /// The adapter, if any, fits the model and outlives this. Throws if llama.cpp cannot run them.
  explicit TextRunner(const std::string& path, const LoraAdapter* adapter = nullptr);

  void run(std::span<const Sequence> text, const Pass& pass);

 private:
  class Context;

  std::string path_;
  LlamaModel model_;
  const LoraAdapter* adapter_;
  llama_adapter_lora* loaded_adapter_ = nullptr;  // the model frees it
  const AdaptedWeight* embedding_ = nullptr;
};

}  // namespace einloom::models

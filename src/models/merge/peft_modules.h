// How the modules of a model in Hugging Face's Transformers correspond to the weights of its GGUF.
#pragma once

#include <optional>
#include <string>

#include "models/finetune/lora_adapter.h"

namespace einloom::models {

inline constexpr const char* peft_config_name = "adapter_config.json";
inline constexpr const char* peft_tensors_name = "adapter_model.safetensors";
inline constexpr const char* peft_template_name = "chat_template.jinja";
/// Before a module, in the name of a tensor.
inline constexpr std::string_view peft_prefix = "base_model.model.";
inline constexpr const char* output_name = "output.weight";

class PeftModules {
 public:
  /// Throws for an architecture whose correspondence is not known.
  explicit PeftModules(const GgufModel& model);

  /// As "blk.0.attn_q.weight" for "model.layers.0.self_attn.q_proj", and back.
  std::optional<std::string> weight_of(const std::string& module) const;
  std::optional<std::string> module_of(const std::string& weight) const;

  /// Whether the embedding is also the output.
  bool is_tied() const { return is_tied_; }

  enum class Order { gguf, peft };
  /// The B of a weight in the other order. Of each head of queries or keys, Transformers rotates
  /// the two halves, and the GGUF of a `llama` neighbouring channels.
  Array reordered(const AdaptedWeight& weight, Order to) const;

 private:
  std::vector<std::pair<std::string, std::string>> names_;  // the weight's, and the module's
  bool is_tied_ = true;
  std::int64_t query_heads_ = 0, key_heads_ = 0;  // 0 if the order is the same
};

}  // namespace einloom::models

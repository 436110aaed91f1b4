#include <einloom/files.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/error.h"
#include "base/json_depth.h"
#include "base/text.h"
#include "models/merge/peft.h"
#include "models/merge/peft_modules.h"
#include "storage/safetensors.h"

namespace einloom::models {
namespace {

std::string text_of_file(const std::string& path) {
  const Array text = load_text(path);
  return {reinterpret_cast<const char*>(text.bytes().data()), text.bytes().size()};
}

class PeftConfig {
 public:
  explicit PeftConfig(std::string path) : path_(std::move(path)) {
    const std::string text = text_of_file(path_);
    check_json_depth(text);
    keys_ = nlohmann::ordered_json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!keys_.is_object()) fail("{}: it is not a JSON object", path_);
    if (keys_["peft_type"] != "LORA") refuse("peft_type");
    for (const auto& [key, value] : keys_.items()) {
      if (!value.empty() && value != false && is_beyond_lora(key)) refuse(key);
    }
    // The others take the adapter's first value out of the base's weights.
    constexpr std::string_view harmless[] = {"gaussian", "eva", "orthogonal"};
    const nlohmann::ordered_json& start = keys_["init_lora_weights"];
    if (start.is_string() && !is_among(harmless, lower_case(start.get<std::string>())))
      refuse("init_lora_weights");
  }

  /// The alpha that gives a module of this rank its scale in a GGUF adapter.
  double alpha_of(const std::string& module, std::int64_t rank) const {
    const auto written = value_for(module, "r", "rank_pattern");
    if (written != rank)
      fail("{}: it gives {} the rank {}, but its tensors have {}", path_, module, written.dump(),
           rank);
    const auto alpha = value_for(module, "lora_alpha", "alpha_pattern");
    if (!alpha.is_number() || !(std::abs(alpha.get<double>()) < 1e9) || alpha == 0)
      fail("{}: it gives {} the alpha {:.80}", path_, module, alpha.dump());
    const bool is_stabilized = keys_.value("use_rslora", nlohmann::ordered_json()) == true;
    return alpha.get<double>() * (is_stabilized ? std::sqrt(rank) : 1);
  }

 private:
  /// PEFT turns each variant on by a key `use_NAME` or `NAME_config`, so new ones are caught too.
  static bool is_beyond_lora(std::string_view key) {
    constexpr std::string_view variants[] = {
        "alora_invocation_tokens", "layer_replication", "lora_bias",
        "modules_to_save",         "target_parameters", "trainable_token_indices"};
    constexpr std::string_view harmless[] = {"use_rslora", "eva_config", "megatron_config",
                                             "runtime_config"};
    return is_among(variants, key) ||
           ((key.starts_with("use_") || key.ends_with("_config")) && !is_among(harmless, key));
  }

  [[noreturn]] void refuse(const std::string& key) const {
    fail(
        "{}: its {:.80} is {:.80}, which a GGUF adapter cannot carry. Merge it with PEFT's "
        "merge_and_unload, and convert that model",
        path_, key, keys_.at(key).dump(-1, ' ', true));
  }

  /// That of the first pattern that matches the end of the module's name, or else the usual one.
  nlohmann::ordered_json value_for(const std::string& module, const char* usual,
                                   const char* patterns) const {
    constexpr std::size_t longest_pattern = 1000;  // std::regex recurses
    const nlohmann::ordered_json table = keys_.value(patterns, nlohmann::ordered_json());
    for (const auto& [pattern, value] : table.items()) {
      try {
        if (pattern.size() > longest_pattern)
          throw std::regex_error(std::regex_constants::error_space);
        if (std::regex_match(module, std::regex("(.*\\.)?(" + pattern + ")"))) return value;
      } catch (const std::regex_error&) {
        fail("{}: einloom cannot read the pattern {:.80?} in its {}", path_, pattern, patterns);
      }
    }
    return keys_.value(usual, nlohmann::ordered_json());
  }

  std::string path_;
  nlohmann::ordered_json keys_;
};

Array peft_matrix(const SafetensorsEntry& entry, const std::string& path) {
  if (entry.shape.size() != 2 || element_count(entry.shape) == 0)
    fail("{}: {:.200?} is {}, and no matrix", path, entry.name, to_text(entry.shape));
  Array matrix(DType::f32, entry.shape);
  for (std::int64_t i = 0; float& value : matrix.data<float>()) {
    value = static_cast<float>(entry.element(i++));
    if (!std::isfinite(value)) fail("{}: {:.200?} holds NaN or infinity", path, entry.name);
  }
  return matrix;
}

/// By module, with the rows of B in PEFT's order.
std::map<std::string, AdaptedWeight> read_peft_tensors(const std::string& path,
                                                       const PeftModules& modules) {
  const MappedFile file(path);
  std::map<std::string, AdaptedWeight> weights;
  for (const SafetensorsEntry& entry : read_safetensors(file.bytes(), path)) {
    // PEFT saves a copy of the frozen embedding beside its adapter.
    if (entry.name.ends_with(".base_layer.weight")) continue;
    const std::size_t end = std::min(entry.name.rfind(".lora_"), entry.name.size());
    const std::string part = entry.name.substr(end);
    std::string module = entry.name.substr(0, end);
    if (module.starts_with(peft_prefix)) module.erase(0, peft_prefix.size());
    // An embedding's change is the transpose of B A.
    const bool is_a = part == ".lora_A.weight" || part == ".lora_embedding_B";
    const bool is_b = part == ".lora_B.weight" || part == ".lora_embedding_A";
    if (!is_a && !is_b)
      fail("{}: a GGUF adapter cannot carry the tensor {:.200?}", path, entry.name);
    const std::optional<std::string> name = modules.weight_of(module);
    if (!name) fail("{}: the model has no weight for its module {:.200?}", path, module);
    const Array matrix = peft_matrix(entry, path);
    AdaptedWeight& weight = weights[module];
    weight.name = *name;
    (is_a ? weight.a : weight.b) = part.ends_with(".weight") ? matrix : transposed_matrix(matrix);
  }
  file.require_unchanged();
  if (weights.empty()) fail("{}: it adapts no weight", path);
  for (const auto& [module, weight] : weights) {
    if (weight.a.size() == 0 || weight.b.size() == 0 || weight.a.shape()[0] != weight.rank())
      fail("{}: it is corrupt: {} lacks an A and a B of one rank", path, module);
  }
  return weights;
}

/// In a GGUF, one adapter changes both uses of a tied embedding. PEFT has one for each.
void join_tied_adapters(LoraAdapter& adapter) {
  std::vector<AdaptedWeight>& weights = adapter.weights;
  const auto input = std::ranges::find(weights, embedding_name, &AdaptedWeight::name);
  const auto output = std::ranges::find(weights, output_name, &AdaptedWeight::name);
  if (input == output) return;
  if (input == weights.end() || output == weights.end() || input->a != output->a ||
      input->b != output->b) {
    fail("{}: it adapts embed_tokens and lm_head differently, but in the GGUF they are one tensor",
         adapter.path);
  }
  weights.erase(output);
}

LoraAdapter read_peft_adapter(const std::filesystem::path& path, const GgufModel& model) {
  std::error_code absent;
  const std::filesystem::path folder =
      std::filesystem::is_directory(path, absent) ? path : path.parent_path();
  const PeftModules modules(model);
  const PeftConfig config(folder / peft_config_name);
  LoraAdapter adapter{.path = path,
                      .architecture = text_of_key(model.header().metadata, "general.architecture")};
  const std::string tensors =
      path.extension() == ".safetensors" ? path : folder / peft_tensors_name;
  for (auto& [module, weight] : read_peft_tensors(tensors, modules)) {
    // A GGUF has one alpha, so B makes up for any other.
    const double alpha = config.alpha_of(module, weight.rank());
    if (adapter.weights.empty()) adapter.alpha = alpha;
    for (float& value : weight.b.data<float>()) value *= static_cast<float>(alpha / adapter.alpha);
    weight.b = modules.reordered(weight, PeftModules::Order::gguf);
    adapter.weights.push_back(std::move(weight));
  }
  if (modules.is_tied()) join_tied_adapters(adapter);
  if (may_exist(folder / peft_template_name))
    adapter.keys[chat_template_key] = text_of_file(folder / peft_template_name);
  return adapter;
}

}  // namespace

bool is_peft_adapter(const std::string& path) {
  std::error_code absent;
  return std::filesystem::is_directory(path, absent) || path.ends_with(".safetensors") ||
         path.ends_with(peft_config_name);
}

LoraAdapter read_any_adapter(const std::string& path, const GgufModel& model) {
  LoraAdapter adapter =
      is_peft_adapter(path) ? read_peft_adapter(path, model) : read_lora_adapter(path);
  require_adapter_fits(adapter, model);
  return adapter;
}

}  // namespace einloom::models

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/merge/peft.h"
#include "models/merge/peft_modules.h"
#include "storage/interchange.h"
#include "storage/output.h"
#include "storage/safetensors.h"

namespace einloom::models {
namespace {

/// PEFT sorts its keys.
constexpr OutputKind peft_config_output{
    "an adapter that einloom converted", [](std::string_view file) {
      return file.starts_with("{\n  \"peft_type\": \"LORA\",\n  \"task_type\"");
    }};

/// PEFT's have metadata.
constexpr OutputKind peft_tensors_output{
    "an adapter that einloom converted", [](std::string_view file) {
      const auto entries = read_safetensors(std::as_bytes(std::span(file)), "");
      const auto is_lora = [](const SafetensorsEntry& entry) {
        return entry.name.starts_with(peft_prefix) &&
               entry.name.find(".lora_") != std::string::npos;
      };
      return std::ranges::all_of(entries, is_lora) && file.find("\"__metadata__\"") == file.npos;
    }};

ExportedTensor peft_tensor(const std::string& module, std::string_view part, const Array& values) {
  return {fmt::format("{}{}.{}", peft_prefix, module, part), "f32", values.shape(), [values] {
            return std::vector<std::byte>(values.bytes().begin(), values.bytes().end());
          }};
}

/// A template cannot show who wrote it, so it stays unless it is the same.
void require_no_other_template(const std::string& path, std::string_view source) {
  if (!may_exist(path)) return;
  if (std::ranges::equal(MappedFile(path).bytes(), std::as_bytes(std::span(source)))) return;
  fail("{}: it exists and is not this adapter's chat template. Choose another folder, or remove it",
       path);
}

}  // namespace

void write_peft_adapter(const std::string& folder, const LoraAdapter& adapter,
                        const GgufModel& model) {
  const PeftModules modules(model);
  const std::int64_t rank = adapter.weights.front().rank();
  const auto whole_alpha = static_cast<std::int64_t>(std::clamp(adapter.alpha, -1e9, 1e9));
  nlohmann::ordered_json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"inference_mode", true},
      {"r", rank},
      {"lora_alpha", adapter.alpha},
      {"lora_dropout", 0.0},
      {"bias", "none"},
      {"rank_pattern", nlohmann::ordered_json::object()},
  };
  if (static_cast<double>(whole_alpha) == adapter.alpha) config["lora_alpha"] = whole_alpha;

  std::vector<ExportedTensor> tensors;
  for (const AdaptedWeight& weight : adapter.weights) {
    const auto add = [&](const std::string& name) {
      const std::optional<std::string> module = modules.module_of(name);
      if (!module) fail("{}: einloom knows no module of PEFT for {:.80?}", adapter.path, name);
      config["target_modules"].push_back(*module);
      if (weight.rank() != rank) config["rank_pattern"][*module] = weight.rank();
      if (name == embedding_name) {
        tensors.push_back(peft_tensor(*module, "lora_embedding_A", transposed_matrix(weight.b)));
        tensors.push_back(peft_tensor(*module, "lora_embedding_B", transposed_matrix(weight.a)));
      } else {
        tensors.push_back(peft_tensor(*module, "lora_A.weight", weight.a));
        tensors.push_back(peft_tensor(*module, "lora_B.weight",
                                      modules.reordered(weight, PeftModules::Order::peft)));
      }
    };
    add(weight.name);
    if (weight.name == embedding_name && modules.is_tied()) add(output_name);
  }

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("{}: the folder cannot be created: {}", folder, error.message());
  const Output config_file(folder + "/" + peft_config_name, peft_config_output);
  const Output tensors_file(folder + "/" + peft_tensors_name, peft_tensors_output);
  const std::string template_path = folder + "/" + peft_template_name;
  const std::string chat_template = text_of_key(adapter.keys, chat_template_key);
  require_no_other_template(template_path, chat_template);

  write_safetensors(tensors_file.path(), tensors);
  config_file.write(config.dump(2) + "\n");
  if (chat_template.empty() || may_exist(template_path)) return;
  Output(template_path, peft_config_output).write(chat_template);
}

}  // namespace einloom::models

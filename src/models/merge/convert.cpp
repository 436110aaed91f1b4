#include "models/merge/convert.h"

#include <filesystem>

#include "base/error.h"
#include "models/finetune/hub.h"
#include "models/merge/peft.h"
#include "storage/output.h"

namespace einloom::models {
namespace {

constexpr const char* converted_key = "training.einloom.converted_from";

constexpr OutputKind converted_adapter_output{
    "an adapter that einloom converted", [](std::string_view file) {
      return read_gguf_header(std::as_bytes(std::span(file)), "").metadata.contains(converted_key);
    }};

}  // namespace

std::vector<std::string> convert_adapter(const ConvertOptions& options) {
  const GgufModel model(resolve_model(options.model));
  LoraAdapter adapter = read_any_adapter(options.adapter, model);
  if (is_peft_adapter(options.adapter)) {
    adapter.keys[converted_key] = std::string("PEFT");
    std::error_code reported_below;
    std::filesystem::create_directories(std::filesystem::path(options.output).parent_path(),
                                        reported_below);
    Output(options.output, converted_adapter_output).write(to_gguf(adapter));
  } else if (options.output.ends_with(".gguf") || options.output.ends_with(".safetensors")) {
    fail("{}: a GGUF adapter becomes a folder in PEFT's form. Name a folder", options.output);
  } else {
    write_peft_adapter(options.output, adapter, model);
  }
  return adapter.unused_tensors;
}

}  // namespace einloom::models

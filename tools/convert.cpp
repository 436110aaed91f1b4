// einloom convert
#include "models/merge/convert.h"

#include "base/error.h"
#include "print_json.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

std::vector<std::string> convert_if_built([[maybe_unused]] const models::ConvertOptions& options) {
#ifdef EINLOOM_HAS_FINETUNE
  return models::convert_adapter(options);
#else
  fail("convert comes with finetune, which needs llama.cpp's library, and this build found none");
#endif
}

void run_convert(const models::ConvertOptions& options, bool as_json) {
  const std::vector<std::string> unused = convert_if_built(options);
  if (as_json) return print_json({{"output", options.output}, {"unused_tensors", unused}});
  for (const std::string& name : unused) fmt::println("left out    {:?}, as in llama.cpp", name);
  fmt::println("adapter     {}", options.output);
}

}  // namespace

void add_convert(CLI::App& app) {
  CLI::App* verb = app.add_subcommand("convert", "Convert a LoRA adapter between GGUF and PEFT");
  const auto options = std::make_shared<models::ConvertOptions>();
  verb->add_option("-m,--model", options->model, "The base model: a GGUF, or hf:OWNER/REPO")
      ->required();
  verb->add_option("--adapter", options->adapter, "A GGUF adapter, or PEFT's folder")->required();
  verb->add_option("-o,--output", options->output, "The folder or the GGUF file to write")
      ->required();
  const CLI::Option* json = verb->add_flag("--json", "Print one JSON object");
  add_epilogue(*verb, {.example = "-m base.gguf --adapter adapter.gguf -o peft-adapter",
                       .page = "merging.md"});
  verb->callback([options, json] { run_convert(*options, json->as<bool>()); });
}

}  // namespace einloom::tools

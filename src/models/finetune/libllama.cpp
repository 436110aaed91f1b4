#include "models/finetune/libllama.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/module.h"

namespace einloom::models {
namespace {

std::string& logged_errors() {
  static std::string errors;
  return errors;
}

}  // namespace

void* find_in_libllama(const char* symbol) {
  static void* const library = dlopen(
      dependency_path("lib/libllama.so", EINLOOM_LLAMA_LIBRARY).c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* const address = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (address == nullptr) fail("the tokenizer needs llama.cpp's library: {}", dlerror());
  return address;
}

LlamaModel load_llama_model(const std::string& path, bool vocabulary_only) {
  logged_errors().clear();
  const auto keep_errors = [](ggml_log_level level, const char* text, void* /*context*/) {
    if (level == GGML_LOG_LEVEL_ERROR) logged_errors() += text;
  };
  LLAMA(log_set)(keep_errors, nullptr);
  if (!vocabulary_only) LLAMA(backend_init)();
  llama_model_params parameters = LLAMA(model_default_params)();
  ggml_backend_dev_t no_devices[] = {nullptr};
  parameters.devices = no_devices;
  parameters.vocab_only = vocabulary_only;
  parameters.use_extra_bufts = false;  // they would hold a second copy of the weights
  LlamaModel model(LLAMA(model_load_from_file)(path.c_str(), parameters), LLAMA(model_free));
  if (model) return model;
  fail("{}: llama.cpp cannot read {}: {}", path, vocabulary_only ? "its vocabulary" : "it",
       first_llama_error());
}

std::string first_llama_error() { return logged_errors().substr(0, logged_errors().find('\n')); }

}  // namespace einloom::models

#include "models/finetune/libllama.h"

#include <dlfcn.h>
#include <malloc.h>

#include <vector>

#include "base/error.h"
#include "base/module.h"
#include "ggml_ops/linked.h"

namespace einloom::models {
namespace {

std::string& logged_errors() {
  static std::string errors;
  return errors;
}

/// Since a model began to load.
std::string first_llama_error() { return logged_errors().substr(0, logged_errors().find('\n')); }

/// Its vocabulary is many small blocks, which the heap would keep from the system.
void free_llama_model(llama_model* model) {
  LLAMA(model_free)(model);
  malloc_trim(0);
}

/// What `make` returns, or null. The reason for that is logged.
template <class Make>
auto made_or_null(const Make& make) -> decltype(make()) {
  const AssertionsThrow assertions;
  try {
    return make();
  } catch (const std::exception& error) {
    logged_errors() += error.what();
    return nullptr;
  }
}

}  // namespace

void* find_in_libllama(const char* symbol) {
  static void* const library = dlopen(
      dependency_path("lib/libllama.so", EINLOOM_LLAMA_LIBRARY).c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* const address = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (address == nullptr) fail("this needs llama.cpp's library: {}", dlerror());
  return address;
}

AssertionsThrow::AssertionsThrow()
    : outer_(ggml_set_abort_callback([](const char* text) {
        // It starts with the path of a source file, on the machine that built llama.cpp.
        const std::string_view message = text;
        fail("{}", message.substr(message.rfind('/', message.find(':')) + 1));
      })) {}

LlamaModel load_llama_model(const std::string& path, bool vocabulary_only) {
  logged_errors().clear();
  const auto keep_errors = [](ggml_log_level level, const char* text, void* /*context*/) {
    if (level == GGML_LOG_LEVEL_ERROR) logged_errors() += text;
  };
  LLAMA(log_set)(keep_errors, nullptr);
  if (!vocabulary_only) {
    ggml_ops::load_backends();
    LLAMA(backend_init)();
  }
  llama_model_params parameters = LLAMA(model_default_params)();
  ggml_backend_dev_t no_devices[] = {nullptr};
  parameters.devices = no_devices;
  parameters.vocab_only = vocabulary_only;
  parameters.use_extra_bufts = false;  // they would hold a second copy of the weights
  LlamaModel model(
      made_or_null([&] { return LLAMA(model_load_from_file)(path.c_str(), parameters); }),
      free_llama_model);
  if (model) return model;
  fail(
      "{}: llama.cpp cannot read {}: {}. If a newer llama.cpp runs it, build einloom on that with "
      "`make LLAMA_CPP=DIR`",
      path, vocabulary_only ? "its vocabulary" : "it", first_llama_error());
}

LlamaContext make_llama_context(llama_model& model, const llama_context_params& parameters,
                                const std::string& path) {
  if (LLAMA(model_has_encoder)(&model)) fail("{}: it has an encoder", path);
  LlamaContext context(made_or_null([&] { return LLAMA(init_from_model)(&model, parameters); }),
                       LLAMA(free));
  if (!context) fail("{}: llama.cpp cannot run it: {}", path, first_llama_error());
  if (LLAMA(get_memory)(context.get()) == nullptr)
    fail("{}: it is no model that predicts the next token", path);
  return context;
}

llama_adapter_lora* load_llama_adapter(llama_model& model, const std::string& path,
                                       const std::string& name) {
  llama_adapter_lora* adapter =
      made_or_null([&] { return LLAMA(adapter_lora_init)(&model, path.c_str()); });
  if (adapter == nullptr) fail("{}: llama.cpp cannot load it: {}", name, first_llama_error());
  return adapter;
}

// 1.0 prefers `llama_process`, which 9222 lacks.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
void decode_batch(llama_context& context, std::span<const BatchToken> tokens) {
  const std::size_t count = tokens.size();
  std::vector<std::int32_t> ids(count), positions(count), sequences(count), ones(count, 1);
  std::vector<llama_seq_id*> lists(count);
  std::vector<std::int8_t> wants_logits(count);
  for (std::size_t i = 0; i < count; ++i) {
    ids[i] = tokens[i].token;
    positions[i] = tokens[i].position;
    sequences[i] = tokens[i].sequence;
    lists[i] = &sequences[i];
    wants_logits[i] = tokens[i].wants_logits ? 1 : 0;
  }
  const llama_batch batch{static_cast<std::int32_t>(count),
                          ids.data(),
                          nullptr,
                          positions.data(),
                          ones.data(),
                          lists.data(),
                          wants_logits.data()};
  if (LLAMA(decode)(&context, batch) != 0)
    fail("llama.cpp cannot run the model: {}", first_llama_error());
}
#pragma GCC diagnostic pop

}  // namespace einloom::models

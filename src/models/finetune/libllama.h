// libllama is opened at its first use, so that no other verb waits for it or needs it. This file
// also holds all that differs between its versions.
#pragma once

#include <llama.h>

#include <memory>
#include <span>
#include <string>

/// The function `llama_NAME`.
#define LLAMA(name)                                                          \
  [] {                                                                       \
    static auto* const function = reinterpret_cast<decltype(&llama_##name)>( \
        einloom::models::find_in_libllama("llama_" #name));                  \
    return function;                                                         \
  }()

namespace einloom::models {

void* find_in_libllama(const char* symbol);

/// llama.cpp asserts much of what a file must be. While this lives, a failed assertion throws an
/// `Error`. ggml's threads must not be computing.
class AssertionsThrow {
 public:
  AssertionsThrow();
  AssertionsThrow(const AssertionsThrow&) = delete;
  AssertionsThrow& operator=(const AssertionsThrow&) = delete;
  ~AssertionsThrow() { ggml_set_abort_callback(outer_); }

 private:
  ggml_abort_callback_t outer_;
};

using LlamaModel = std::unique_ptr<llama_model, void (*)(llama_model*)>;
using LlamaContext = std::unique_ptr<llama_context, void (*)(llama_context*)>;

/// For the CPU. Throws with llama.cpp's reason.
LlamaModel load_llama_model(const std::string& path, bool vocabulary_only);

/// Throws with llama.cpp's reason, also for a model that does not generate text.
LlamaContext make_llama_context(llama_model& model, const llama_context_params& parameters,
                                const std::string& path);

/// The model frees the adapter. `name` is for the error.
llama_adapter_lora* load_llama_adapter(llama_model& model, const std::string& path,
                                       const std::string& name);

struct BatchToken {
  llama_token token = 0;
  llama_pos position = 0;
  llama_seq_id sequence = 0;
  bool wants_logits = true;
};

/// Throws with llama.cpp's reason.
void decode_batch(llama_context& context, std::span<const BatchToken> tokens);

}  // namespace einloom::models

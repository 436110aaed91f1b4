// libllama is opened at its first use, so that no other verb waits for it or needs it.
#pragma once

#include <llama.h>

#include <memory>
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

using LlamaModel = std::unique_ptr<llama_model, void (*)(llama_model*)>;

/// For the CPU. Throws with llama.cpp's reason.
LlamaModel load_llama_model(const std::string& path, bool vocabulary_only);

/// The first error that llama.cpp has logged since a model began to load.
std::string first_llama_error();

}  // namespace einloom::models

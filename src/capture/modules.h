// The programs and libraries that this process has loaded. The recorder links this too, so it
// needs only the standard library.
#pragma once

#include <link.h>

#include <functional>
#include <span>

#include "capture/records.h"

namespace einloom::capture {

struct Module {
  /// As the loader has it, and so empty for the program.
  const char* name = "";
  std::uintptr_t base = 0;
  std::span<const ElfW(Phdr)> segments;

  bool contains(const void* address) const;
  /// Behind all links. Empty if the file is gone.
  std::string path() const;
};

/// In the order in which they were loaded. `visit` must not call the loader.
void for_each_module(const std::function<void(const Module&)>& visit);

/// The files of one ggml: the one that `inside_core` points into, as a result of `ggml_type_name`
/// does, and then by name each libggml* that links it.
std::vector<Library> loaded_ggml(const void* inside_core);

/// For `ggml_version` and `ggml_commit`, which old releases lack, and which give null in ollama.
inline std::string text_or_nothing(const char* (*function)()) {
  const char* text = function == nullptr ? nullptr : function();
  return text == nullptr ? "" : text;
}

}  // namespace einloom::capture

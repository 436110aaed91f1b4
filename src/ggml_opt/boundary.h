// Where C++ meets the C API, whose functions have no way to return an error.
#pragma once

#include <string>

#include "base/error.h"

namespace einloom::ggml_opt {

/// Both write a line through ggml's log callback.
void inform(std::string_view text);
void warn(std::string_view text);

/// The message of the exception that is being handled.
std::string current_failure();
/// Reports the failure of a C function, and ends the program through `ggml_abort`.
[[noreturn]] void abort_in(const char* function, const std::string& message);

/// Runs the body of a C function. An exception becomes one message and an abort.
template <class Body>
auto guarded(Body body, std::source_location caller = std::source_location::current()) {
  std::string message;
  try {
    return body();
  } catch (...) {
    message = current_failure();
  }
  abort_in(caller.function_name(), message);
}

/// What the argument `name` points to. Throws if it is null.
template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("{} is NULL", name);
  return *pointer;
}

}  // namespace einloom::ggml_opt

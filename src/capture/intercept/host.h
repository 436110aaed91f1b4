// Finding the functions of the ggml that the program has loaded. The preloaded library links none.
#pragma once

#include <type_traits>

namespace einloom::capture {

/// The definition that this library's would hide. Null if there is none.
void* find_in_host(const char* name);

/// The same, but ends the program with a message if there is none.
void* require_in_host(const char* name);

}  // namespace einloom::capture

/// The host's function of that name, with the type `Type`, looked up once.
#define EINLOOM_HOST_AS(Type, name)                                                           \
  ([] {                                                                                       \
    static const auto function =                                                              \
        reinterpret_cast<std::add_pointer_t<Type>>(einloom::capture::require_in_host(#name)); \
    return function;                                                                          \
  }())

#define EINLOOM_HOST(name) EINLOOM_HOST_AS(decltype(name), name)

#define EINLOOM_HOOK __attribute__((visibility("default")))

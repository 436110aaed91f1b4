// Finding the functions of the ggml that a caller has loaded. The preloaded library links none, and
// a process may hold several, as when Python imports two packages that each bring their own.
#pragma once

#include <type_traits>

namespace einloom::capture {

class Host;

/// Every hook begins with one. It makes this thread's lookups find what the code at `caller` would
/// have called without the recorder.
class CallFrom {
 public:
  explicit CallFrom(const void* caller);
  CallFrom(const CallFrom&) = delete;
  CallFrom& operator=(const CallFrom&) = delete;
  ~CallFrom();

 private:
  Host* outer_;
};

/// A function of ggml, which is looked up once for each library that calls it.
class HostFunction {
 public:
  explicit HostFunction(const char* name);

  /// Ends the program with a message if there is none.
  void* address() const;

 private:
  const char* name_;
  int slot_;
};

}  // namespace einloom::capture

/// The host's function of that name, with the type `Type`.
#define EINLOOM_HOST_AS(Type, name)                                        \
  ([] {                                                                    \
    static const einloom::capture::HostFunction function(#name);           \
    return reinterpret_cast<std::add_pointer_t<Type>>(function.address()); \
  }())

#define EINLOOM_HOST(name) EINLOOM_HOST_AS(decltype(name), name)

#define EINLOOM_HOOK __attribute__((visibility("default")))

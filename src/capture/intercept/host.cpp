#include "capture/intercept/host.h"

#include <dlfcn.h>
#include <ggml-backend.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "capture/modules.h"

namespace einloom::capture {
namespace {

std::vector<std::string> module_names() {
  std::vector<std::string> names;
  for_each_module([&](const Module& module) { names.emplace_back(module.name); });
  return names;
}

/// 0 until this library is set up, which those that the program links may precede.
const std::size_t modules_at_start = module_names().size();

/// How many modules were loaded before the one at `address`.
std::size_t rank_of(const void* address) {
  std::size_t rank = 0, seen = 0;
  for_each_module([&](const Module& module) {
    if (module.contains(address)) rank = seen;
    ++seen;
  });
  return rank;
}

bool is_in_recorder(const void* address) { return rank_of(address) == rank_of(&modules_at_start); }

/// Keeps the library loaded, since the address is kept too.
void* pinned(void* function) {
  Dl_info module{};
  if (dladdr(function, &module) != 0) dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return function;
}

/// In a library and those that it links. One that was loaded with RTLD_LOCAL, as Python does, is
/// only found by its name.
void* find_from(const std::string& library, const char* name) {
  void* handle = library.empty() ? nullptr : dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* function = dlsym(handle, name);
  dlclose(handle);
  return function == nullptr || is_in_recorder(function) ? nullptr : function;
}

}  // namespace

/// ggml as one program or library sees it. Never destroyed: a program may call ggml from its own
/// static destructors.
class Host {
 public:
  /// More than there are hooks and imports.
  static constexpr int slots = 1024;

  /// Takes no lock, since a library may call ggml while it holds the loader's.
  static Host& of(const void* caller) {
    static std::atomic<Host*> newest = nullptr;
    for (Host* host = newest; host != nullptr; host = host->older_)
      if (host->module_.contains(caller) || host->caller_ == caller) return *host;
    Host* host = new Host(caller);
    while (!newest.compare_exchange_weak(host->older_, host)) {
    }
    return *host;
  }

  /// False for a caller that was handed a hook's address, or that only seems to be the caller
  /// because of a tail call.
  bool links_ggml() const { return links_ggml_; }

  /// Null if there is none. With `looks_anywhere`, any loaded library's will do.
  void* find(const char* name, bool looks_anywhere) const {
    void* function = dlsym(RTLD_NEXT, name);
    // What became global after the caller was loaded did not take the place of its own.
    const bool is_late = function != nullptr && modules_at_start > 0 &&
                         rank_of(function) >= std::max(rank_of(caller_), modules_at_start);
    if (function == nullptr || is_late) {
      if (void* own = find_from(module_.name, name)) function = own;
    }
    if (function == nullptr && looks_anywhere) {
      for (const std::string& library : module_names())
        if (function == nullptr) function = find_from(library, name);
    }
    if (function != nullptr) pinned(function);
    dlerror();  // not for the program to find
    return function;
  }

  std::atomic<void*> functions[slots] = {};

 private:
  explicit Host(const void* caller) : caller_(caller) {
    for_each_module([&](const Module& module) {
      if (module.contains(caller)) module_ = module;
    });
    if (*module_.name != 0) dlopen(module_.name, RTLD_LAZY | RTLD_NOLOAD);  // which keeps it
    links_ggml_ = !is_in_recorder(caller) && find("ggml_init", false) != nullptr;
  }

  const void* caller_;
  Module module_;
  bool links_ggml_ = false;
  Host* older_ = nullptr;
};

namespace {

/// It outlasts the outermost call, as the best guess for a caller that links no ggml.
thread_local Host* current_host = nullptr;
thread_local int open_calls = 0;

}  // namespace

CallFrom::CallFrom(const void* caller) : outer_(current_host) {
  Host& host = Host::of(caller);
  if (host.links_ggml() || current_host == nullptr) current_host = &host;
  ++open_calls;
}

CallFrom::~CallFrom() {
  if (--open_calls > 0) current_host = outer_;
}

HostFunction::HostFunction(const char* name) : name_(name) {
  static std::atomic<int> slots_taken = 0;
  slot_ = slots_taken++;
}

void* HostFunction::address() const {
  const bool has_slot = slot_ < Host::slots;
  void* function = has_slot ? current_host->functions[slot_].load() : nullptr;
  if (function != nullptr) return function;
  function = current_host->find(name_, true);
  if (function == nullptr) {
    std::fprintf(stderr, "einloom: cannot record this program: its ggml has no %s\n", name_);
    std::abort();
  }
  if (has_slot) current_host->functions[slot_] = function;
  return function;
}

}  // namespace einloom::capture

// What the recorder calls and does not hook. These stay hidden inside this library.

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists
#define IMPORT(Result, name, parameters, arguments) \
  Result name parameters { return EINLOOM_HOST(name) arguments; }
#define IMPORT_1(Result, name, A) IMPORT(Result, name, (A a), (a))
#define IMPORT_2(Result, name, A, B) IMPORT(Result, name, (A a, B b), (a, b))
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
IMPORT_1(void, ggml_free, ggml_context*)
IMPORT_1(size_t, ggml_used_mem, const ggml_context*)
IMPORT_1(void*, ggml_get_mem_buffer, const ggml_context*)
IMPORT_1(size_t, ggml_get_mem_size, const ggml_context*)
IMPORT_1(ggml_tensor*, ggml_get_first_tensor, const ggml_context*)
IMPORT_2(ggml_tensor*, ggml_get_next_tensor, const ggml_context*, ggml_tensor*)

IMPORT_1(const char*, ggml_op_name, ggml_op)
IMPORT_1(const char*, ggml_op_desc, const ggml_tensor*)
IMPORT_1(const char*, ggml_type_name, ggml_type)
IMPORT_1(int64_t, ggml_blck_size, ggml_type)
IMPORT_1(size_t, ggml_type_size, ggml_type)
IMPORT_1(int64_t, ggml_nelements, const ggml_tensor*)
IMPORT_1(size_t, ggml_nbytes, const ggml_tensor*)
IMPORT_1(const char*, ggml_get_name, const ggml_tensor*)
IMPORT_2(ggml_tensor*, ggml_set_name, ggml_tensor*, const char*)

IMPORT(ggml_cgraph*, ggml_new_graph_custom, (ggml_context* context, size_t size, bool gradients),
       (context, size, gradients))
IMPORT_2(void, ggml_build_forward_expand, ggml_cgraph*, ggml_tensor*)
IMPORT_2(void, ggml_graph_add_node, ggml_cgraph*, ggml_tensor*)
IMPORT_1(void, ggml_graph_clear, ggml_cgraph*)
IMPORT_1(ggml_tensor**, ggml_graph_nodes, ggml_cgraph*)
IMPORT_1(int, ggml_graph_n_nodes, ggml_cgraph*)

IMPORT_1(const char*, ggml_backend_name, ggml_backend_t)
IMPORT_1(void, ggml_backend_synchronize, ggml_backend_t)
IMPORT_1(const char*, ggml_backend_buffer_name, ggml_backend_buffer_t)
IMPORT_1(void*, ggml_backend_buffer_get_base, ggml_backend_buffer_t)
IMPORT_1(size_t, ggml_backend_buffer_get_size, ggml_backend_buffer_t)
IMPORT_1(ggml_backend_buffer_usage, ggml_backend_buffer_get_usage, ggml_backend_buffer_t)
IMPORT_1(bool, ggml_backend_buffer_is_host, ggml_backend_buffer_t)
IMPORT(void, ggml_backend_tensor_get,
       (const ggml_tensor* tensor, void* data, size_t offset, size_t size),
       (tensor, data, offset, size))
IMPORT(ggml_backend_sched_t, ggml_backend_sched_new,
       (ggml_backend_t* backends, ggml_backend_buffer_type_t* types, int count, size_t size,
        bool parallel, bool offload),
       (backends, types, count, size, parallel, offload))
IMPORT_1(void, ggml_backend_sched_free, ggml_backend_sched_t)
IMPORT(void, ggml_backend_sched_set_eval_callback,
       (ggml_backend_sched_t scheduler, ggml_backend_sched_eval_callback callback, void* data),
       (scheduler, callback, data))
IMPORT_1(int, ggml_backend_sched_get_n_backends, ggml_backend_sched_t)
IMPORT_2(ggml_backend_t, ggml_backend_sched_get_backend, ggml_backend_sched_t, int)
IMPORT_2(ggml_backend_t, ggml_backend_sched_get_tensor_backend, ggml_backend_sched_t, ggml_tensor*)
// clang-format on

namespace {

/// For the functions that older releases lack.
const char* text_from_host(const char* name) {
  const einloom::capture::Host& host = *einloom::capture::current_host;
  const auto function = reinterpret_cast<const char* (*)()>(host.find(name, !host.links_ggml()));
  return function == nullptr ? nullptr : function();
}

}  // namespace

const char* ggml_version() { return text_from_host("ggml_version"); }

const char* ggml_commit() { return text_from_host("ggml_commit"); }

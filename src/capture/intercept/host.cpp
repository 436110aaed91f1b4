#include "capture/intercept/host.h"

#include <dlfcn.h>
#include <ggml-backend.h>
#include <link.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace einloom::capture {
namespace {

const void* module_of(const void* address) {
  Dl_info module{};
  dladdr(address, &module);
  return module.dli_fbase;
}

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> names;
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* data) {
        static_cast<std::vector<std::string>*>(data)->emplace_back(module->dlpi_name);
        return 0;
      },
      &names);
  return names;
}

/// Keeps the library loaded, since the address is kept too.
void* pinned(void* function) {
  Dl_info module{};
  if (dladdr(function, &module) != 0) dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return function;
}

}  // namespace

void* find_in_host(const char* name) {
  if (void* function = dlsym(RTLD_NEXT, name)) return pinned(function);
  // A library that was loaded with RTLD_LOCAL, as Python does, is only found by its name.
  const void* recorder = module_of(reinterpret_cast<const void*>(&loaded_libraries));
  for (const std::string& library : loaded_libraries()) {
    void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) continue;
    void* function = dlsym(handle, name);
    dlclose(handle);
    if (function != nullptr && module_of(function) != recorder) return pinned(function);
  }
  dlerror();  // not for the program to find
  return nullptr;
}

void* require_in_host(const char* name) {
  if (void* function = find_in_host(name)) return function;
  std::fprintf(stderr, "einloom: cannot record this program: its ggml has no %s\n", name);
  std::abort();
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
  const auto function = reinterpret_cast<const char* (*)()>(einloom::capture::find_in_host(name));
  return function == nullptr ? "" : function();
}

}  // namespace

const char* ggml_version() {
  static const char* const version = text_from_host("ggml_version");
  return version;
}

const char* ggml_commit() {
  static const char* const commit = text_from_host("ggml_commit");
  return commit;
}

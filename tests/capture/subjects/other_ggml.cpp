// Preloaded to make ggml act as another build does. OTHER_GGML says which.
#include <dlfcn.h>
#include <ggml-backend.h>

#include <cstdlib>
#include <string_view>

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace {

bool acts_as(std::string_view build) { return build == std::getenv("OTHER_GGML"); }

bool is_repacked(ggml_backend_buffer_t buffer) {
  return acts_as("repacking") &&
         ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

}  // namespace

const char* ggml_backend_buffer_name(ggml_backend_buffer_t buffer) {
  return is_repacked(buffer) ? "CPU_REPACK" : REAL(ggml_backend_buffer_name)(buffer);
}

bool ggml_backend_buffer_is_host(ggml_backend_buffer_t buffer) {
  return !is_repacked(buffer) && !acts_as("device") && REAL(ggml_backend_buffer_is_host)(buffer);
}

void ggml_backend_tensor_get(const ggml_tensor* tensor, void* data, size_t offset, size_t size) {
  if (is_repacked(tensor->buffer)) std::abort();
  REAL(ggml_backend_tensor_get)(tensor, data, offset, size);
}

const char* ggml_op_name(ggml_op op) {
  return acts_as("renumbered") && op == GGML_OP_ADD ? "NEWER_OP" : REAL(ggml_op_name)(op);
}

const char* ggml_version() { return acts_as("unversioned") ? nullptr : REAL(ggml_version)(); }

const char* ggml_commit() { return acts_as("unversioned") ? nullptr : REAL(ggml_commit)(); }

const char* ggml_get_name(const ggml_tensor* tensor) {
  return tensor->name + (acts_as("relaid") ? 8 : 0);
}

// Preloaded over `ggml_op_name`, this inserts an op in the middle of ggml's list.
#include <dlfcn.h>

extern "C" const char* ggml_op_name(int op) {
  constexpr int inserted = 55;
  const auto real = reinterpret_cast<const char* (*)(int)>(dlsym(RTLD_NEXT, "ggml_op_name"));
  return op == inserted ? "INSERTED" : real(op > inserted ? op - 1 : op);
}

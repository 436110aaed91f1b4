// loader HOW LIBRARY ARGUMENT...: loads a ggml program late and locally, as Python does.
//
// With "sealed", ggml's calls to itself cannot be intercepted, as when it is built by clang or with
// -Bsymbolic-functions. With "static", neither can the program's calls to ggml.
#include <dlfcn.h>

#include <cstdio>
#include <string_view>

namespace {

void* load(const char* library, bool binds_to_itself) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL | (binds_to_itself ? RTLD_DEEPBIND : 0));
  if (handle == nullptr) std::fprintf(stderr, "%s\n", dlerror());
  return handle;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view how = argv[1];
  if (how == "sealed" && load(GGML_CPU_LIBRARY, true) == nullptr) return 1;
  void* program = load(argv[2], how == "static");
  if (program == nullptr) return 1;
  return reinterpret_cast<int (*)(int, char**)>(dlsym(program, "main"))(argc - 2, argv + 2);
}

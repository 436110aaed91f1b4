// loader HOW LIBRARY[:LIBRARY...] ARGUMENT...: loads ggml programs late and locally, as Python
// does, and then runs each.
//
// With "sealed", ggml's calls to itself cannot be intercepted, as when it is built by clang or with
// -Bsymbolic-functions. With "static", neither can the program's calls to ggml.
#include <dlfcn.h>

#include <cstdio>
#include <sstream>
#include <string_view>
#include <vector>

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
  std::vector<void*> programs;
  std::istringstream libraries(argv[2]);
  for (std::string library; std::getline(libraries, library, ':');)
    if (programs.emplace_back(load(library.c_str(), how == "static")) == nullptr) return 1;
  int status = 0;
  for (void* program : programs)
    status |= reinterpret_cast<int (*)(int, char**)>(dlsym(program, "main"))(argc - 2, argv + 2);
  return status;
}

#include "base/module.h"

#include <dlfcn.h>

#include <einloom/error.h>

namespace einloom {

void* find_in_module(const std::string& file_name, const char* symbol) {
  static const char in_this_library = 0;
  Dl_info own{};
  dladdr(&in_this_library, &own);
  const std::string own_path = own.dli_fname;
  const std::string path = own_path.substr(0, own_path.rfind('/') + 1) + file_name;
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* address = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (address == nullptr) throw Error(dlerror());
  return address;
}

}  // namespace einloom

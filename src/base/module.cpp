#include "base/module.h"

#include <dlfcn.h>
#include <einloom/error.h>
#include <link.h>
#include <unistd.h>

#include <filesystem>

namespace einloom {
namespace {

/// The library or the program that this code is linked into.
std::filesystem::path own_file() {
  static const char anchor = 0;
  Dl_info unused{};
  link_map* own = nullptr;
  dladdr1(&anchor, &unused, reinterpret_cast<void**>(&own), RTLD_DL_LINKMAP);
  return *own->l_name == 0 ? std::filesystem::read_symlink("/proc/self/exe")
                           : std::filesystem::weakly_canonical(own->l_name);
}

}  // namespace

std::string installed_path(std::string_view name) {
  return own_file().parent_path().parent_path() / name;
}

std::string dependency_path(std::string_view name, const char* found) {
  for (const std::string& path : {installed_path(name), std::string(found)}) {
    if (access(path.c_str(), F_OK) == 0) return path;
  }
  return std::filesystem::path(name).filename();
}

void* find_in_module(const std::string& file_name, const char* symbol) {
  void* library = dlopen(installed_path("lib/" + file_name).c_str(), RTLD_NOW);
  void* address = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (address == nullptr) throw Error(dlerror());
  return address;
}

}  // namespace einloom

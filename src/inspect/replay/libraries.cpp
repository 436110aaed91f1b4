#include "inspect/replay/libraries.h"

#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>
#include <ranges>

#include "base/error.h"

namespace einloom::inspect {
namespace {

/// As "libggml-cpu.so", "libggml-cpu.so.0" and "libggml-cpu.so.0.12.0" for "libggml-cpu".
using FilesByLibrary = std::map<std::string, std::vector<std::string>>;

FilesByLibrary ggml_files(const std::filesystem::path& folder) {
  FilesByLibrary files;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    const std::size_t end = name.find(".so");
    if (name.starts_with("libggml") && end != std::string::npos && entry.is_regular_file(missing))
      files[name.substr(0, end)].push_back(name);
  }
  return files;
}

/// Plug-ins have none.
bool has_version(const std::vector<std::string>& names) {
  return !std::ranges::max(names).ends_with(".so");
}

/// As opposed to being one of ggml's own libraries.
bool has_ggml_inside(const std::filesystem::path& library) {
  return !library.filename().string().starts_with("libggml");
}

/// A Python module links no libpython, and yet cannot be loaded without one.
bool load_python() {
  for (int minor = 20; minor >= 8; --minor) {
    if (dlopen(fmt::format("libpython3.{}.so.1.0", minor).c_str(), RTLD_NOW | RTLD_GLOBAL))
      return true;
  }
  return false;
}

std::vector<std::string> libraries_in(const std::filesystem::path& folder) {
  std::vector<std::string> base, back_ends, registry;
  for (const auto& [library, names] : ggml_files(folder)) {
    // The shortest name is the link to the latest build.
    const std::string path = folder / std::ranges::min(names);
    if (library.starts_with("libggml-base")) {
      base.push_back(path);
    } else if (library == "libggml") {
      registry.push_back(path);
    } else if (has_version(names)) {
      back_ends.push_back(path);
    }
  }
  if (base.size() != 1) return {};
  base.insert(base.end(), back_ends.begin(), back_ends.end());
  base.insert(base.end(), registry.begin(), registry.end());
  return base;
}

[[noreturn]] void print_names(const std::function<const char*(int)>& name_of, int pipe) {
  constexpr int most_names = 256;
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  setenv("GGML_NO_BACKTRACE", "1", 1);
  for (const int crash : {SIGSEGV, SIGBUS, SIGABRT}) std::signal(crash, _exit);
  close(STDOUT_FILENO);
  close(STDERR_FILENO);
  for (int number = 0; number < most_names; ++number) {
    const char* name = name_of(number);
    const std::string_view text(name, name == nullptr ? 0 : strnlen(name, 64));
    if (!std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) break;
    if ((!text.empty() && write(pipe, text.data(), text.size()) < 0) || write(pipe, "\n", 1) < 0)
      break;
  }
  _exit(0);
}

}  // namespace

std::vector<std::string> ggml_libraries(const std::string& folder) {
  if (std::error_code missing; std::filesystem::is_regular_file(folder, missing)) {
    const std::filesystem::path file = std::filesystem::absolute(folder);
    if (has_ggml_inside(file)) return {file};
    return ggml_libraries(file.parent_path());
  }
  for (const char* inside : {"", "lib", "lib64", "lib/ollama", "bin", "build/bin"}) {
    if (folder.empty()) break;
    std::vector<std::string> found = libraries_in(std::filesystem::absolute(folder) / inside);
    if (!found.empty()) return found;
  }
  for (const char* beside : {"../lib", "../lib64"}) {
    const std::filesystem::path other = (std::filesystem::path(folder) / beside).lexically_normal();
    if (!folder.empty() && !libraries_in(other).empty())
      fail("--ggml {:?}: it has no libggml-base.so. Try --ggml {:?}", folder, other.string());
  }
  fail(
      "--ggml {:?}: it has no libggml-base.so. Name the folder of ggml's shared libraries, which "
      "-DBUILD_SHARED_LIBS=ON builds, or a library with ggml inside, or `own` for einloom's",
      folder);
}

std::vector<std::string> ggml_plug_ins(const std::string& folder) {
  std::vector<std::string> paths;
  for (const auto& [library, names] : ggml_files(folder))
    if (!has_version(names)) paths.push_back(std::filesystem::path(folder) / names[0]);
  return paths;
}

void* load_library(const std::string& path, int flags) {
  // Or its constructors would set up the objects of einloom's ggml a second time.
  if ((flags & RTLD_GLOBAL) == 0 && has_ggml_inside(path)) flags |= RTLD_DEEPBIND;
  void* library = dlopen(path.c_str(), flags);
  if (library != nullptr) return library;
  const std::string reason = dlerror();
  const bool needs_python =
      reason.find("symbol: Py") != reason.npos || reason.find("symbol: _Py") != reason.npos;
  if (needs_python && load_python()) library = dlopen(path.c_str(), flags);
  if (library == nullptr) {
    fail("{} cannot be loaded: {}{}", path, reason,
         needs_python ? ". Put the libpython that it was built for in LD_PRELOAD" : "");
  }
  return library;
}

std::vector<std::string> listed_names(const std::function<const char*(int)>& name_of) {
  int ends[2];
  const pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child < 0) fail("could not ask ggml for its names: {}", std::strerror(errno));
  if (child == 0) print_names(name_of, ends[1]);
  close(ends[1]);
  std::string text;
  char buffer[4096];
  for (ssize_t count = 1; count > 0 || (count < 0 && errno == EINTR);) {
    count = read(ends[0], buffer, sizeof buffer);
    text.append(buffer, std::max<ssize_t>(count, 0));
  }
  close(ends[0]);
  waitpid(child, nullptr, 0);
  std::vector<std::string> names;
  for (const auto line : std::views::split(text, '\n'))
    names.emplace_back(line.begin(), line.end());
  if (!names.empty()) names.pop_back();  // what follows the last line
  return names;
}

}  // namespace einloom::inspect

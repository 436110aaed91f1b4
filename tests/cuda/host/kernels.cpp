#include "cuda/host/kernels.h"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "cuda/host/grid.h"
#include "support/command.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

/// A function that calls the kernel with an array of operands.
std::string caller_of(const cuda::Kernel& kernel) {
  const std::size_t start = kernel.source.find(kernel.name);
  const std::string parameters =
      kernel.source.substr(start, kernel.source.find(')', start) - start);
  std::vector<std::string> arguments;
  while (arguments.size() < std::ranges::count(parameters, '*'))
    arguments.push_back(fmt::format("Any{{p[{}]}}", arguments.size()));
  return fmt::format("extern \"C\" void call_{0}(void* const* p) {{ {0}({1}); }}\n", kernel.name,
                     fmt::join(arguments, ", "));
}

void* compile_and_load(const std::string& source) {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  fs::copy(EINLOOM_SOURCE_DIR "/src/targets/cuda/kernels", folder.path());
  for (const std::string name : {"intrinsics.cuh", "machine.h"}) {
    fs::copy(EINLOOM_SOURCE_DIR "/tests/cuda/host/" + name, folder / name,
             fs::copy_options::overwrite_existing);
  }
  const Finished compiled = run_command(
      {EINLOOM_CXX_COMPILER, "-std=c++20", "-O0", "-pipe", "-shared", "-fPIC", "-Wl,-Bsymbolic",
#ifndef __clang__  // only g++ shares static variables among libraries
       "-fno-gnu-unique",
#endif
       "-ffp-contract=off", "-fno-exceptions", "-fno-asynchronous-unwind-tables",
       write_file(folder / "kernels.cpp", source), "-o", folder / "kernels.so"});
  if (compiled.status != 0) fail("the kernels do not compile:\n{:.4000}", compiled.err);
  void* library = dlopen((folder / "kernels.so").c_str(), RTLD_NOW);
  if (library == nullptr) fail("{}", dlerror());
  *static_cast<Machine**>(dlsym(library, "machine")) = &host_machine();
  return library;
}

}  // namespace

cuda::Routine* HostKernels::add(const cuda::Kernel& kernel) {
  const auto [place, is_new] = entries_.try_emplace(kernel.name);
  Entry& entry = place->second;
  ensure(is_new || entry.kernel.source == kernel.source, "two kernels have one name");
  entry.owner = this;
  entry.kernel = kernel;
  return &entry;
}

std::vector<std::string> HostKernels::sources() const {
  std::vector<std::string> sources;
  sources.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) sources.push_back(entry.kernel.source);
  return sources;
}

void HostKernels::compile_new() {
  std::string source =
      "struct Any { void* p; template <class T> operator T*() const { return (T*)p; } };\n";
  for (const auto& [name, entry] : entries_) {
    if (entry.thread == nullptr) source += entry.kernel.source + caller_of(entry.kernel);
  }
  void* library = compile_and_load(source);
  for (auto& [name, entry] : entries_) {
    if (entry.thread != nullptr) continue;
    entry.thread =
        reinterpret_cast<void (*)(void* const*)>(dlsym(library, ("call_" + name).c_str()));
  }
}

void HostKernels::Entry::enqueue(std::span<void* const> operands) {
  if (thread == nullptr) owner->compile_new();
  run_grid(kernel, [&] { thread(operands.data()); });
}

}  // namespace einloom::testing

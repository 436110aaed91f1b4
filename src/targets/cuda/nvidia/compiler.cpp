#include "targets/cuda/nvidia/compiler.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "base/error.h"
#include "base/random.h"
#include "storage/atomic_file.h"
#include "targets/cuda/kernel_headers.h"

namespace einloom::cuda {
namespace {

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) fail("cuda: NVRTC failed: {}", nvrtcGetErrorString(status));
}

/// NVRTC opens its builtins by their bare name, and the one in NVIDIA's wheels has no run path to
/// find them by. The loader takes a library that it already has. cuDNN's kernels need them too.
void load_builtins(int major, int minor) {
  Dl_info nvrtc{};
  if (dladdr(reinterpret_cast<void*>(&nvrtcVersion), &nvrtc) == 0) return;
  const std::filesystem::path folder = std::filesystem::path(nvrtc.dli_fname).parent_path();
  // If they lie elsewhere, NVRTC finds them or says that it cannot.
  dlopen((folder / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)).c_str(), RTLD_LAZY);
}

class Program {
 public:
  explicit Program(const std::string& source) {
    std::vector<const char*> texts, names;
    for (const KernelHeader& header : kernel_headers()) {
      texts.push_back(header.text);
      names.push_back(header.name);
    }
    check(nvrtcCreateProgram(&program_, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                             texts.data(), names.data()));
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { nvrtcDestroyProgram(&program_); }  // fails only for a null program

  nvrtcProgram get() const { return program_; }

  /// One of its products, by the pair of NVRTC's functions that give it.
  std::string fetch(auto get_size, auto get_bytes) const {
    std::size_t size = 0;
    check(get_size(program_, &size));
    std::string bytes(size, '\0');
    check(get_bytes(program_, bytes.data()));
    return bytes;
  }

 private:
  nvrtcProgram program_ = nullptr;
};

std::string digest(std::string_view bytes) { return fmt::format("{:016x}", named_key(0, bytes)); }

// An entry of the cache is its whole key, the image's digest, and the image.

std::string read_entry(const std::string& path, const std::string& key) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string entry = contents.str();
  const std::size_t start = key.size() + digest("").size();
  if (entry.size() <= start) return "";
  const std::string image = entry.substr(start);
  return entry.starts_with(key + digest(image)) ? image : "";
}

void write_entry(const std::string& path, const std::string& key, const std::string& image) {
  const std::string entry = key + digest(image) + image;
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  try {
    AtomicFile file(path);
    file.write_at(0, std::as_bytes(std::span(entry)));
    file.commit();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): read-only, or another process has it
  }
}

}  // namespace

std::string default_cache_folder() {
  const auto variable = [](const char* name) {
    return std::string(std::getenv(name) != nullptr ? std::getenv(name) : "");
  };
  if (const char* chosen = std::getenv("EINLOOM_CUDA_CACHE")) return chosen;
  if (!variable("XDG_CACHE_HOME").empty()) return variable("XDG_CACHE_HOME") + "/einloom/cuda";
  return variable("HOME").empty() ? "" : variable("HOME") + "/.cache/einloom/cuda";
}

Compiler::Compiler(const std::string& architecture, std::string cache_folder)
    : makes_ptx_(architecture.starts_with("compute")),
      // A loop may compute a value twice and compare the two, so contraction must not tell them
      // apart. Products ask for `fmaf` themselves.
      options_{"--gpu-architecture=" + architecture, "--std=c++20", "--fmad=false",
               "--device-as-default-execution-space"},
      cache_folder_(std::move(cache_folder)) {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  load_builtins(major, minor);
  context_ = fmt::format("NVRTC {}.{} {}", major, minor, fmt::join(options_, " "));
  for (const KernelHeader& header : kernel_headers()) context_ += " " + digest(header.text);
}

std::vector<std::string> Compiler::compile(std::span<const std::string> sources) const {
  std::vector<std::string> images(sources.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < sources.size(); i = next++)
      images[i] = cached_image(sources[i]);
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 <
         std::min<std::size_t>(sources.size(), std::thread::hardware_concurrency()))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return images;
}

std::string Compiler::cached_image(const std::string& source) const {
  if (cache_folder_.empty()) return fresh_image(source);
  const std::string key = context_ + "\n" + source;
  const std::string path = fmt::format("{}/{}.kernel", cache_folder_, digest(key));
  std::string image = read_entry(path, key);
  if (!image.empty()) return image;
  image = fresh_image(source);
  write_entry(path, key, image);
  return image;
}

std::string Compiler::fresh_image(const std::string& source) const {
  std::vector<const char*> options;
  options.reserve(options_.size());
  for (const std::string& option : options_) options.push_back(option.c_str());
  const Program program(source);
  const nvrtcResult status =
      nvrtcCompileProgram(program.get(), static_cast<int>(options.size()), options.data());
  if (status != NVRTC_SUCCESS) {
    fail("cuda: NVRTC cannot compile a kernel with {}: {}\n{}", options_[0],
         nvrtcGetErrorString(status),
         program.fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  return makes_ptx_ ? program.fetch(nvrtcGetPTXSize, nvrtcGetPTX)
                    : program.fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

}  // namespace einloom::cuda

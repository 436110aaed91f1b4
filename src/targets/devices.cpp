// The one file that knows every target.
#include <einloom/device.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/module.h"
#include "runtime/store.h"
#include "targets/cpu/target.h"
#include "targets/cuda/module.h"
#include "targets/ggml/target.h"
#include "targets/reference/target.h"

namespace einloom {
namespace {

std::shared_ptr<Target> open_cuda([[maybe_unused]] ComputePrecision precision) {
#ifdef EINLOOM_HAS_CUDA
  try {
    void* open = find_in_module("libeinloom-cuda.so", "einloom_open_cuda");
    std::shared_ptr<Target> target;
    reinterpret_cast<decltype(&einloom_open_cuda)>(open)(precision, target);
    return target;
  } catch (const Error& error) {
    fail("there is no cuda device: {}", error.what());
  }
#else
  fail(
      "this build of einloom has no cuda device; build it from source with `make cuda` where "
      "CUDA 13, cuDNN 9 and NCCL are found");
#endif
}

/// Empty if it is there.
std::string why_cuda_is_missing() {
  try {
    open_cuda(ComputePrecision::f32);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

std::vector<std::string> Device::names() {
  std::vector<std::string> names = {"reference"};
#ifdef EINLOOM_HAS_CPU
  names.emplace_back("cpu");
#endif
  if (why_cuda_is_missing().empty()) names.emplace_back("cuda");
  for (std::string& name : ggml_target::device_names()) names.push_back(std::move(name));
  return names;
}

std::string Device::why_missing(std::string_view name) {
  if (name == "cuda") return why_cuda_is_missing();
  const std::vector<std::string> present = names();
  if (std::ranges::count(present, name) > 0) return "";
  if (name == "cpu") {
    return "this build of einloom has no cpu device; build it where oneDNN and Highway are found";
  }
  constexpr const char* backend_advice =
      ". For a backend that einloom's ggml lacks, such as Vulkan or CUDA in the wheel, build "
      "einloom on yours with `make LLAMA_CPP=DIR`";
  return fmt::format("there is no device {:?}; this machine has {}{}", name,
                     fmt::join(present, ", "),
                     name.starts_with(ggml_target::name_prefix) ? backend_advice : "");
}

Device Device::open(std::string_view name, const DeviceOptions& options) {
  constexpr int max_threads = 1024;
  if (options.threads < 0 || options.threads > max_threads) {
    fail("{} threads must be between 0 and {}", options.threads, max_threads);
  }
  const bool is_ggml = name.starts_with(ggml_target::name_prefix);
  if (options.precision == ComputePrecision::native) {
    if (!is_ggml && name != "cpu")
      fail("{:?} has no native precision, which is that of cpu and of ggml's devices", name);
  } else if (options.precision != ComputePrecision::f32 && name != "cuda") {
    fail("{:?} computes in f32 {}; tf32 and bf16 need the device cuda", name,
         is_ggml || name == "cpu" ? "or its native precision" : "only");
  }
  if (name == "cuda") return Access::device(open_cuda(options.precision));
  if (name == "reference") return Access::device(reference::make_target());
#ifdef EINLOOM_HAS_CPU
  if (name == "cpu") return Access::device(cpu::make_target(options));
#endif
  if (is_ggml) {
    if (auto target = ggml_target::make_target(name, options)) return Access::device(target);
  }
  throw Error(why_missing(name));
}

}  // namespace einloom

// The one file that knows every target.
#include <einloom/device.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "runtime/store.h"
#include "targets/cpu/target.h"
#include "targets/ggml/target.h"
#include "targets/reference/target.h"

namespace einloom {

std::vector<std::string> Device::names() {
  std::vector<std::string> names = {"reference"};
#ifdef EINLOOM_HAS_CPU
  names.emplace_back("cpu");
#endif
  for (std::string& name : ggml_target::device_names()) names.push_back(std::move(name));
  return names;
}

std::string Device::why_missing(std::string_view name) {
  const std::vector<std::string> present = names();
  if (std::ranges::count(present, name) > 0) return "";
  if (name == "cpu") {
    return "this build of einloom has no cpu device; build it where oneDNN and Highway are found";
  }
  return fmt::format("there is no device {:?}; this machine has {}", name,
                     fmt::join(present, ", "));
}

Device Device::open(std::string_view name, const DeviceOptions& options) {
  constexpr int max_threads = 1024;
  if (options.threads < 0 || options.threads > max_threads) {
    fail("{} threads must be between 0 and {}", options.threads, max_threads);
  }
  if (options.precision != ComputePrecision::f32) {
    fail("{:?} computes in f32 only; tf32 and bf16 need the device cuda", name);
  }
  if (name == "reference") return Access::device(reference::make_target());
#ifdef EINLOOM_HAS_CPU
  if (name == "cpu") return Access::device(cpu::make_target(options.threads));
#endif
  if (name.starts_with(ggml_target::name_prefix)) {
    if (auto target = ggml_target::make_target(name, options)) return Access::device(target);
  }
  throw Error(why_missing(name));
}

}  // namespace einloom

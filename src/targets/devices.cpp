// The one file that knows every target.
#include <einloom/device.h>
#include <fmt/ranges.h>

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

Device Device::open(std::string_view name, const DeviceOptions& options) {
  constexpr int max_threads = 1024;
  if (options.threads < 0 || options.threads > max_threads) {
    fail("{} threads must be between 0 and {}", options.threads, max_threads);
  }
  if (name == "reference") return Access::device(reference::make_target());
  if (name == "cpu") {
#ifdef EINLOOM_HAS_CPU
    return Access::device(cpu::make_target(options.threads));
#else
    fail("this build of einloom has no cpu device; build it where oneDNN and Highway are found");
#endif
  }
  if (name.starts_with(ggml_target::name_prefix)) {
    if (auto target = ggml_target::make_target(name, options)) return Access::device(target);
  }
  fail("there is no device {:?}; this machine has {}", name, fmt::join(names(), ", "));
}

}  // namespace einloom

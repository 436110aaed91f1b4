// The one file that knows every target.
#include <einloom/device.h>
#include <fmt/ranges.h>

#include "base/error.h"
#include "runtime/store.h"
#include "targets/reference/target.h"

namespace einloom {

std::vector<std::string> Device::names() {
  std::vector<std::string> names = {"reference"};
  return names;
}

Device Device::open(std::string_view name, const DeviceOptions& options) {
  constexpr int max_threads = 1024;
  if (options.threads < 0 || options.threads > max_threads) {
    fail("{} threads must be between 0 and {}", options.threads, max_threads);
  }
  if (name == "reference") return Access::device(reference::make_target());
  fail("there is no device {:?}; this machine has {}", name, fmt::join(names(), ", "));
}

}  // namespace einloom

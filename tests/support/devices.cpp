#include "support/devices.h"

#include <algorithm>

namespace einloom::testing {

const std::vector<std::string>& tested_devices() {
  static const std::vector<std::string> devices = [] {
    std::vector<std::string> names = Device::names();
    if (std::ranges::count(names, "cuda") == 0) names.emplace_back("cuda");
    return names;
  }();
  return devices;
}

void skip_unless_present(const std::string& device) {
  static const std::string reason = Device::why_missing("cuda");
  if (device == "cuda" && !reason.empty()) GTEST_SKIP() << reason;
}

std::string device_test_name(const ::testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace(name, ':', '_');
  return name;
}

}  // namespace einloom::testing

#include "support/devices.h"

#include <algorithm>

namespace einloom::testing {

std::string device_test_name(const ::testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace(name, ':', '_');
  return name;
}

}  // namespace einloom::testing

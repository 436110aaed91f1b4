// Running a test on every device.
#pragma once

#include <einloom/device.h>
#include <gtest/gtest.h>

#include <string>

namespace einloom::testing {

/// The devices of this machine, and "cuda" in any case, so that its tests show as skipped.
const std::vector<std::string>& tested_devices();
/// Marks the running test as skipped, with the reason, if this machine lacks the device.
void skip_unless_present(const std::string& device);

/// A fixture whose tests run once for each device. Instantiate it with `ON_EVERY_DEVICE`.
class DeviceTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { skip_unless_present(GetParam()); }
  static Device device() { return Device::open(GetParam()); }
};

/// The device's name, in the letters that GoogleTest allows.
std::string device_test_name(const ::testing::TestParamInfo<std::string>& info);

}  // namespace einloom::testing

#define ON_EVERY_DEVICE(Suite)                                                               \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(einloom::testing::tested_devices()), \
                           einloom::testing::device_test_name)

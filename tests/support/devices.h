// Running a test on every device.
#pragma once

#include <einloom/device.h>
#include <gtest/gtest.h>

#include <string>

namespace einloom::testing {

/// A fixture whose tests run once for each device. Instantiate it with `ON_EVERY_DEVICE`.
class DeviceTest : public ::testing::TestWithParam<std::string> {
 protected:
  static Device device() { return Device::open(GetParam()); }
};

/// The device's name, in the letters that GoogleTest allows.
std::string device_test_name(const ::testing::TestParamInfo<std::string>& info);

}  // namespace einloom::testing

#define ON_EVERY_DEVICE(Suite)                                                     \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(einloom::Device::names()), \
                           einloom::testing::device_test_name)

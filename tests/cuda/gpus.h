// Running a test on the stand-in for a GPU, and on a card where there is one.
#pragma once

#include "cuda/host/gpu.h"
#include "support/devices.h"

namespace einloom::testing {

/// Instantiate it with `ON_EVERY_GPU`.
class GpuTest : public DeviceTest {
 protected:
  Device open(ComputePrecision precision) {
    if (GetParam() == "cuda") return Device::open("cuda", {.precision = precision});
    return stand_in_.device(precision);
  }

 private:
  HostGpu stand_in_;
};

}  // namespace einloom::testing

#define ON_EVERY_GPU(Suite)                                                \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values("stand_in", "cuda"), \
                           einloom::testing::device_test_name)

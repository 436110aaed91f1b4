// For tests of the code that only AVX2 gets.
#pragma once

#include "targets/cpu/vector_targets.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace einloom::testing {

class OnAvx2 : public ::testing::Test {
 protected:
  void SetUp() override {
    hwy::DisableTargets(HWY_AVX2 - 1);  // Highway gives better targets lower bits
    if ((hwy::SupportedTargets() & HWY_AVX2) == 0) GTEST_SKIP() << "this processor lacks AVX2";
  }
  void TearDown() override { hwy::DisableTargets(0); }
};

}  // namespace einloom::testing

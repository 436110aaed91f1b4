// With EINLOOM_TEST_VECTORS set to "avx2" or "baseline", the cpu device runs the code that older
// processors get. CTest runs its cases once more with each.
#ifdef EINLOOM_HAS_CPU
#include <einloom/device.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

#include "support/table_tests.h"

namespace {

[[maybe_unused]] const bool limited = [] {
  const char* limit = std::getenv("EINLOOM_TEST_VECTORS");
  if (limit == nullptr) return false;
  const std::int64_t best = std::string_view(limit) == "avx2" ? HWY_AVX2 : HWY_SSE2;
  hwy::DisableTargets(best - 1);  // Highway gives better targets lower bits
  einloom::testing::add_test("InstructionSet", "is the one asked for/cpu", [best] {
    if ((hwy::SupportedTargets() & best) == 0) GTEST_SKIP() << "this processor lacks it";
    const std::string description = einloom::Device::open("cpu").description();
    EXPECT_NE(description.find(hwy::TargetName(best)), std::string::npos) << description;
  });
  return true;
}();

}  // namespace
#endif

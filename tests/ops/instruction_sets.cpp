// With EINLOOM_TEST_VECTORS set to "avx2" or "baseline", the cpu device runs the code that older
// processors get. CTest runs its cases once more with each.
#ifdef EINLOOM_HAS_CPU
#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

namespace {

[[maybe_unused]] const bool limited = [] {
  const char* limit = std::getenv("EINLOOM_TEST_VECTORS");
  if (limit == nullptr) return false;
  // Highway gives better targets lower bits.
  hwy::DisableTargets((std::string_view(limit) == "avx2" ? HWY_AVX2 : HWY_SSE2) - 1);
  return true;
}();

}  // namespace
#endif

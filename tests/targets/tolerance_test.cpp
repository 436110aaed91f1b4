// The comparison that every device test relies on.
#include "support/tolerance.h"

#include <fmt/format.h>

#include <cmath>
#include <fstream>

namespace einloom::testing {
namespace {

TEST(Tolerance, IsAShareOfTheLargestFiniteMagnitude) {
  const Array expected({4}, {-100, 0, INFINITY, NAN});
  EXPECT_TRUE(agrees(Array({4}, {-100, 0.0009, INFINITY, NAN}), expected, "cpu"));
  EXPECT_FALSE(agrees(Array({4}, {-100, 0.0011, INFINITY, NAN}), expected, "cpu"));
  EXPECT_FALSE(agrees(Array({4}, {-100, NAN, INFINITY, NAN}), expected, "cpu"));
  EXPECT_FALSE(agrees(Array({4}, {-100, 0, 3e38, NAN}), expected, "cpu"));
  EXPECT_FALSE(agrees(Array({4}, {-100, 0, INFINITY, 0}), expected, "cpu"));
}

TEST(Tolerance, LeavesNoRoomInTypesShapesAndIntegers) {
  const Array expected = Array::of(DType::i32, {1}, {1e9});
  EXPECT_FALSE(agrees(Array::of(DType::i32, {1}, {1e9 + 1}), expected, "cpu"));
  EXPECT_FALSE(agrees(expected.as(DType::f32), expected, "cpu"));
  EXPECT_FALSE(agrees(expected.reshaped({}), expected, "cpu"));
}

TEST(Tolerance, IsWhatTheManualSays) {
  std::string manual;
  std::getline(std::ifstream(EINLOOM_SOURCE_DIR "/docs/precision.md"), manual, '\0');
  for (const Tolerance& row : all_tolerances()) {
    const std::string line =
        fmt::format("| `{}` | {:.0e} | 2^{} | 2^{} | {} |", row.device, row.f32, std::log2(row.f16),
                    std::log2(row.bf16), row.ulps);
    EXPECT_NE(manual.find(line), std::string::npos) << "docs/precision.md lacks " << line;
  }
}

}  // namespace
}  // namespace einloom::testing

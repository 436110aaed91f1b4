// The cpu device's decoders against ggml's, on random bytes and at each width of vector.
#ifdef EINLOOM_HAS_CPU
#include "targets/cpu/vector_targets.h"

#include <ggml.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "targets/cpu/products/decoder.h"

namespace einloom::testing {
namespace {

bool have_same_bits(float a, float b) {
  return std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

void expect_bits_of_ggml(const ggml_type_traits& traits) {
  SCOPED_TRACE(traits.type_name);
  constexpr std::int64_t lines = 64, width = 2048;  // enough to meet the entries of every table
  const auto stride = static_cast<std::int64_t>(width / traits.blck_size * traits.type_size);
  std::vector<std::byte> bytes(lines * stride);
  std::mt19937_64 random;
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  std::vector<float> expected(lines * width), actual(expected.size());
  traits.to_float(bytes.data(), expected.data(), lines * width);

  const cpu::FastFormat format = cpu::fast_format(traits.type_name);
  format.decode(bytes.data(), actual.data(), lines * width);
  EXPECT_TRUE(std::ranges::equal(actual, expected, have_same_bits));

  // From the middle of one block to the middle of another.
  constexpr std::int64_t first = 96, count = 320;
  format.decode_lines(format, {bytes.data(), stride, first}, lines, count, {actual.data(), count});
  for (std::int64_t line = 0; line < lines; ++line) {
    EXPECT_TRUE(std::ranges::equal(std::span(actual).subspan(line * count, count),
                                   std::span(expected).subspan(line * width + first, count),
                                   have_same_bits));
  }
}

TEST(Decoders, GiveTheBitsOfGgmlForWholeBlocksAndParts) {
  for (const std::int64_t widest : {HWY_SSE2, HWY_AVX2, HWY_AVX3}) {
    hwy::DisableTargets(widest - 1);  // Highway gives better targets lower bits
    for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
      const ggml_type_traits& traits = *ggml_get_type_traits(static_cast<ggml_type>(type));
      if (traits.to_float != nullptr) expect_bits_of_ggml(traits);
    }
  }
  hwy::DisableTargets(0);
}

}  // namespace
}  // namespace einloom::testing
#endif

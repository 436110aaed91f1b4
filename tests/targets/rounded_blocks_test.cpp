// Quantized weights in the 16-bit products, against the values that ggml decodes.
#ifdef EINLOOM_HAS_CPU
#include <ggml.h>
#include <gtest/gtest.h>
#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "targets/avx2_fixture.h"
#include "targets/cpu/products/blocked_product.h"

namespace einloom::testing {
namespace {

/// 75 lines end in part of a strip, or of a group along the depth.
constexpr std::int64_t lines = 75, line_values = 768;

class RoundedBlocks : public OnAvx2, public ::testing::WithParamInterface<ggml_type> {
 protected:
  static std::vector<float> normal_values(std::size_t count) {
    std::mt19937_64 random(count);
    std::normal_distribution<float> normal;
    std::vector<float> values(count);
    for (float& value : values) value = normal(random);
    return values;
  }

  void quantize(const std::vector<float>& values) {
    ggml_quantize_chunk(GetParam(), values.data(), bytes_.data(), 0, lines, line_values, nullptr);
    decode();
  }
  void decode() {
    ggml_get_type_traits(GetParam())->to_float(bytes_.data(), weights_.data(), lines * line_values);
  }

  /// `a` times the weights, whose lines are the columns or the rows of the second operand.
  std::vector<float> times(const std::vector<float>& a, bool along_depth) const {
    const cpu::FastFormat format = cpu::fast_format(ggml_type_name(GetParam()));
    EXPECT_NE(format.unpack, nullptr);
    const cpu::EncodedMatrix b{&format, {bytes_.data(), stride_}, along_depth};
    const std::int64_t depth = along_depth ? line_values : lines,
                       columns = along_depth ? lines : line_values, rows = std::ssize(a) / depth;
    const cpu::BlockedProduct product(b, rows, columns, depth, /*may_round=*/true);
    const auto scratch = hwy::AllocateAligned<float>(product.scratch_bytes() / sizeof(float));
    std::vector<float> result(rows * columns);
    product.run({{a.data(), depth}, b, {result.data(), columns}, rows, columns, depth},
                scratch.get(), nullptr);
    return result;
  }

  /// The weights as a product sees them.
  std::vector<float> rounded(bool along_depth) const {
    const std::int64_t depth = along_depth ? line_values : lines;
    std::vector<float> identity(depth * depth), weights(weights_.size());
    for (std::int64_t i = 0; i < depth; ++i) identity[i * depth + i] = 1;
    const std::vector<float> product = times(identity, along_depth);
    for (std::int64_t i = 0; i < std::ssize(weights); ++i)
      weights[i] = product[along_depth ? i % line_values * lines + i / line_values : i];
    return weights;
  }

  std::int64_t stride_ = static_cast<std::int64_t>(ggml_row_size(GetParam(), line_values));
  std::vector<std::byte> bytes_ = std::vector<std::byte>(lines * stride_);
  std::vector<float> weights_ = std::vector<float>(lines * line_values);
};

TEST_P(RoundedBlocks, KeepEachWeightBesideOutliersAndZeros) {
  std::vector<float> values = normal_values(weights_.size());
  std::fill_n(values.begin() + 5 * line_values, line_values, 0.0F);
  values[3 * line_values + 700] = -200;
  quantize(values);
  for (const bool along_depth : {true, false}) {
    // Only the outlier's own block loses digits.
    const auto is_near = [&](std::int64_t i) {
      return i % line_values >= 512 && (!along_depth || i / line_values == 3);
    };
    float largest[2] = {}, worst[2] = {};
    const std::vector<float> seen = rounded(along_depth);
    for (std::int64_t i = 0; i < std::ssize(seen); ++i) {
      ASSERT_TRUE(i / line_values == 5 ? seen[i] == 0 : std::isfinite(seen[i])) << i;
      largest[is_near(i)] = std::max(largest[is_near(i)], std::abs(weights_[i]));
      worst[is_near(i)] = std::max(worst[is_near(i)], std::abs(seen[i] - weights_[i]));
    }
    EXPECT_LE(worst[0], 4e-4 * largest[0]) << along_depth;
    EXPECT_LE(worst[1], 4e-4 * largest[1]) << along_depth;
  }
}

TEST_P(RoundedBlocks, HaveTheUsualErrorAndDoNotOverflowOnParallelRows) {
  quantize(normal_values(weights_.size()));
  const std::vector<float> products = times(weights_, /*along_depth=*/true);
  const auto exact = [&](std::int64_t row, std::int64_t column) {
    double sum = 0;
    for (std::int64_t k = 0; k < line_values; ++k)
      sum += double{weights_[row * line_values + k]} * weights_[column * line_values + k];
    return sum;
  };
  double squares = 0;
  for (std::int64_t i = 0; i < lines * lines; ++i) {
    const std::int64_t row = i / lines, column = i % lines;
    squares += std::pow(products[i] - exact(row, column), 2) / exact(row, row) /
               exact(column, column) / (lines * lines);
  }
  EXPECT_LT(std::sqrt(squares), 2e-5);
}

TEST_P(RoundedBlocks, LoseNoValueThatIsNotFinite) {
  // Random bytes have scales of every size.
  std::mt19937_64 random;
  for (std::byte& byte : bytes_) byte = static_cast<std::byte>(random());
  decode();
  ASSERT_FALSE(std::ranges::all_of(weights_, [](float x) { return std::isfinite(x); }));
  for (const bool along_depth : {true, false}) {
    const std::vector<float> seen = rounded(along_depth);
    for (std::size_t i = 0; i < seen.size(); ++i)
      ASSERT_TRUE(std::isfinite(weights_[i]) || std::isnan(seen[i])) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, RoundedBlocks,
                         ::testing::Values(GGML_TYPE_Q1_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1,
                                           GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_Q8_0,
                                           GGML_TYPE_MXFP4, GGML_TYPE_Q2_K, GGML_TYPE_Q3_K,
                                           GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K,
                                           GGML_TYPE_TQ2_0, GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS),
                         [](const auto& format) { return ggml_type_name(format.param); });

}  // namespace
}  // namespace einloom::testing
#endif

// Adding an update to one tensor, in every type.
#include "models/merge/rounding.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "base/random.h"
#include "support/errors.h"

namespace einloom::models {
namespace {

constexpr std::int64_t matrix_rows = 256, matrix_width = 512;

/// Nearly normal, with this standard deviation.
Array noise(const Shape& shape, float size, std::uint64_t key) {
  Array array(DType::f32, shape);
  for (std::uint64_t i = 0; float& value : array.data<float>()) {
    for (int term = 0; term < 3; ++term) value += size * (2 * random_uniform(key, i++) - 1);
  }
  return array;
}

std::vector<float> decoded(ggml_type type, std::span<const std::byte> bytes) {
  std::vector<float> values(matrix_rows * matrix_width);
  if (type == GGML_TYPE_F32) std::memcpy(values.data(), bytes.data(), bytes.size());
  if (type != GGML_TYPE_F32)
    ggml_get_type_traits(type)->to_float(bytes.data(), values.data(), std::ssize(values));
  return values;
}

double squares(std::span<const float> values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

std::vector<float> minus(std::vector<float> values, std::span<const float> others) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] -= others[i];
  return values;
}

std::vector<std::byte> encoded(ggml_type type, std::span<const float> values) {
  std::vector<std::byte> bytes(ggml_row_size(type, std::ssize(values)));
  ggml_quantize_chunk(type, values.data(), bytes.data(), 0, matrix_rows, matrix_width, nullptr);
  return bytes;
}

class RoundingTo : public ::testing::TestWithParam<ggml_type> {
 protected:
  /// Whose root mean square is this multiple of the error that the type makes.
  void set_update(double multiple) {
    const double error = squares(minus(base_values_, exact_.data<float>()));
    scale_ = multiple * std::sqrt(error / static_cast<double>(exact_.size()));
    const std::span a = update_.a.data<float>(), b = update_.b.data<float>();
    for (std::int64_t i = 0; i < exact_.size(); ++i) {
      change_[i] = 0;
      for (std::int64_t r = 0; r < 4; ++r)
        change_[i] += scale_ * b[i / matrix_width * 4 + r] * a[r * matrix_width + i % matrix_width];
    }
  }

  MergedTensor merged(std::uint64_t key = 0, const InputMoments& inputs = {}) const {
    return merge_tensor({"w", type_, {matrix_rows, matrix_width}, bytes_}, update_, scale_,
                        {type_, key, inputs});
  }

  std::vector<float> change_in(std::span<const std::byte> bytes) const {
    return minus(decoded(type_, bytes), base_values_);
  }

  double share_in(std::span<const std::byte> bytes) const {
    return std::inner_product(change_.begin(), change_.end(), change_in(bytes).begin(), 0.0) /
           squares(change_);
  }

  std::vector<std::byte> nearest() const {
    std::vector<float> sum = base_values_;
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += change_[i];
    return encoded(type_, sum);
  }

  const ggml_type type_ = GetParam();
  const Array exact_ = noise({matrix_rows, matrix_width}, 0.05F, 1);
  const std::vector<std::byte> bytes_ = encoded(type_, exact_.data<float>());
  const std::vector<float> base_values_ = decoded(type_, bytes_);
  const AdaptedWeight update_{"w", noise({4, matrix_width}, 0.5F, 2),
                              noise({matrix_rows, 4}, 1, 3)};
  double scale_ = 0;
  std::vector<float> change_ = std::vector<float>(exact_.size());
};

INSTANTIATE_TEST_SUITE_P(, RoundingTo,
                         ::testing::Values(GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0,
                                           GGML_TYPE_Q5_1, GGML_TYPE_Q8_0, GGML_TYPE_Q2_K,
                                           GGML_TYPE_Q3_K, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K,
                                           GGML_TYPE_Q6_K, GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS,
                                           GGML_TYPE_MXFP4, GGML_TYPE_F16, GGML_TYPE_BF16),
                         [](const auto& type) { return ggml_type_name(type.param); });

TEST_P(RoundingTo, NoUpdateChangesNoByte) { EXPECT_EQ(merged().bytes, bytes_); }

TEST_P(RoundingTo, KeepsAnUpdateOfAFractionOfAStep) {
  set_update(0.2);
  const MergedTensor result = merged();
  EXPECT_NEAR(share_in(result.bytes), 1, 0.08);
  EXPECT_NEAR(result.survival.share(), share_in(result.bytes), 1e-3);
  // Random rounding adds a variance of the update times the step, which is √12 errors.
  const double variance = squares(minus(change_in(result.bytes), change_)) / squares(change_);
  EXPECT_LT(variance, std::sqrt(12) / 0.2);
  EXPECT_EQ(merged().bytes, result.bytes);
  EXPECT_NE(merged(1).bytes, result.bytes);
}

TEST_P(RoundingTo, FollowsALargeUpdateAsWellAsQuantizingAnew) {
  set_update(60);
  const auto error = [&](std::span<const std::byte> bytes) {
    return squares(minus(change_in(bytes), change_));
  };
  EXPECT_LT(error(merged().bytes), 1.5 * error(nearest()));
}

TEST_P(RoundingTo, FeedingErrorsBackQuietsTheProductsWithLikeInputs) {
  if (!ggml_is_quantized(type_)) GTEST_SKIP() << "floats need none";
  const Array directions = noise({8, matrix_width}, 1, 4);
  const auto input = [&](std::uint64_t key) {
    Array x = noise({matrix_width}, 0.3F, 100 + key);
    const Array mix = noise({8}, 1, 1000 + key);
    const std::span values = x.data<float>();
    for (std::int64_t i = 0; i < directions.size(); ++i)
      values[i % matrix_width] += mix.data<float>()[i / matrix_width] * directions.data<float>()[i];
    return x;
  };
  const auto error_on_unseen_inputs = [&](const MergedTensor& result) {
    const std::vector<float> errors = minus(change_in(result.bytes), change_);
    double sum = 0;
    for (std::uint64_t key = 500; key < 516; ++key) {
      const Array x = input(key);
      for (auto row = errors.begin(); row != errors.end(); row += matrix_width)
        sum +=
            std::pow(std::inner_product(row, row + matrix_width, x.data<float>().begin(), 0.0), 2);
    }
    return sum;
  };
  MomentSketch sketch;
  for (std::uint64_t key = 0; key < 200; ++key) sketch.add(input(key).data<float>());
  set_update(0.2);
  const MergedTensor fed_back = merged(0, sketch.moments());
  EXPECT_LT(error_on_unseen_inputs(fed_back), error_on_unseen_inputs(merged()) / 3);
  EXPECT_NEAR(share_in(fed_back.bytes), 1, 0.1);
}

TEST_P(RoundingTo, RefusesAnUpdateThatWouldOverflow) {
  scale_ = 1e30;
  EXPECT_TRUE(testing::fails_with([&] { merged(); }, {"too large"}));
}

}  // namespace
}  // namespace einloom::models

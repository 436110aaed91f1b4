// Products in 16-bit integers, which cpu computes in its native precision on AVX2.
#ifdef EINLOOM_HAS_CPU
#include <einloom/einloom.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "support/random_programs.h"
#include "support/samples.h"
#include "support/tolerance.h"
#include "targets/avx2_fixture.h"

namespace einloom::testing {
namespace {

/// Of the product of a row's length and a column's, as docs/precision.md has them.
constexpr double worst_error = 1.1e-3, usual_error = 1e-5;

class RoundedProducts : public OnAvx2 {
 protected:
  static Device native(int threads = 2) {
    return Device::open("cpu", {.threads = threads, .precision = ComputePrecision::native});
  }

  static Array times(const Array& a, const Array& b, const Device& device) {
    return Program([](Trace&, Tensor x, Tensor y) { return linear(x, y); }, device)(a, b)[0];
  }

  /// With `b` as it is, and stored transposed.
  static std::vector<Array> in_both_layouts(const Array& a, const Array& b) {
    const auto turn = [](Trace&, Tensor y) { return id("n k -> k n", y); };
    const auto turned = [](Trace&, Tensor x, Tensor y) { return dot("m [k], [k] n -> m n", x, y); };
    return {times(a, b, native()), Program(turned, native())(a, Program(turn, native())(b)[0])[0]};
  }

  static std::vector<double> lengths_of(const Array& matrix) {
    std::vector<double> lengths(matrix.shape()[0]);
    for (std::int64_t i = 0; const double value : matrix.values()) {
      double& length = lengths[i++ / matrix.shape()[1]];
      length = std::hypot(length, value);
    }
    return lengths;
  }

  /// Of `a[m k]` times `b[n k]`, each as a share of the two lengths. What f32 cannot hold is none.
  static std::vector<double> errors_of(const Array& a, const Array& b) {
    std::vector<double> errors = times(a, b, native()).values();
    const std::vector<double> exact = times(a, b, Device::open("reference")).values();
    const std::vector<double> rows = lengths_of(a), columns = lengths_of(b);
    for (std::size_t i = 0; i < errors.size(); ++i) {
      const double error = std::abs(errors[i] - exact[i]);
      const bool is_none = errors[i] == exact[i] || error <= 0x1p-147;
      errors[i] = is_none ? 0 : error / rows[i / columns.size()] / columns[i % columns.size()];
    }
    return errors;
  }

  static bool are_below(const std::vector<double>& errors, double limit) {
    return std::ranges::all_of(errors, [&](double error) { return error <= limit; });
  }

  static std::span<float> row_of(Array& matrix, std::int64_t row) {
    return matrix.data<float>().subspan(row * matrix.shape()[1], matrix.shape()[1]);
  }

  Array a_ = reals({65, 333}).draw(1), b_ = reals({97, 333}).draw(2);
};

TEST_F(RoundedProducts, HaveTheUsualErrorAndOnlyWhenAsked) {
  const Array a = reals({64, 288}).draw(1), b = reals({96, 288}).draw(2);
  double squares = 0;
  for (const double error : errors_of(a, b)) squares += error * error / (64 * 96);
  EXPECT_NEAR(std::sqrt(squares), usual_error, usual_error / 5);
  EXPECT_TRUE(
      agrees(times(a, b, Device::open("cpu")), times(a, b, Device::open("reference")), "cpu"));
}

TEST_F(RoundedProducts, MatchF32InEveryLayoutAndWithAnyThreads) {
  const auto products = [](Trace&, Tensor a, Tensor b, Tensor turned_a, Tensor turned_b) {
    return Outputs{linear(a, b), dot("m [k], [k] n -> m n", a, turned_b),
                   dot("[k] m, n [k] -> m n", turned_a, b),
                   tanh(dot("[k] m, [k] n -> m n", turned_a, turned_b) / 50)};
  };
  for (const std::uint64_t seed : test_seeds(10)) {
    SCOPED_TRACE(::testing::Message() << "EINLOOM_TEST_SEEDS=" << seed << ":" << seed + 1);
    std::mt19937_64 random(seed);
    const auto size = [&](int low, int high) {
      return low + static_cast<int>(random() % (high - low));
    };
    const std::int64_t m = size(32, 420), n = size(64, 600), k = size(64, 700);
    const DType stored = seed % 2 == 0 ? DType::f32 : DType::f16;
    const std::vector inputs = {
        reals({m, k}).draw(random()), reals({n, k}).as(stored).draw(random()),
        reals({k, m}).draw(random()), reals({k, n}).as(stored).draw(random())};
    const std::vector<Array> exact = Program(products, Device::open("cpu"))(inputs);
    const std::vector<Array> rounded = Program(products, native(1))(inputs);
    for (std::size_t i = 0; i < exact.size(); ++i)
      EXPECT_TRUE(agrees(rounded[i], exact[i], "cpu in native precision")) << i;
    EXPECT_TRUE(Program(products, native(size(2, 8)))(inputs) == rounded);
  }
}

TEST_F(RoundedProducts, OfExpertsMatchF32) {
  const auto products = [](Trace&, Tensor x, Tensor weight, Tensor indices) {
    const Tensor y = expert_linear(x, weight, indices);
    return Outputs{y, gradients(sum(y * y), {x})[0]};
  };
  const std::vector inputs = {reals({151, 1, 300}).draw(1), reals({3, 75, 300}).draw(2),
                              integers({151, 2}, 0, 2).draw(3)};
  const std::vector<Array> exact = Program(products, Device::open("cpu"))(inputs);
  const std::vector<Array> rounded = Program(products, native(3))(inputs);
  for (std::size_t i = 0; i < exact.size(); ++i) {
    EXPECT_TRUE(agrees(rounded[i], exact[i], "cpu in native precision")) << i;
    EXPECT_FALSE(rounded[i] == exact[i]);
  }
}

TEST_F(RoundedProducts, DoNotOverflowOnParallelRowsOrTheHighestLevels) {
  for (Array* matrix : {&a_, &b_}) {
    for (const int sign : {-1, 1}) {
      std::ranges::fill(row_of(*matrix, 1 + sign), 3.0F * static_cast<float>(sign));
      // The kernel adds the levels of values that are 16 apart.
      const std::span row = row_of(*matrix, 4 + sign);
      std::ranges::fill(row, 0);
      row[0] = row[16] = static_cast<float>(sign);
    }
  }
  EXPECT_TRUE(are_below(errors_of(a_, b_), worst_error));
}

TEST_F(RoundedProducts, KeepTheOtherValuesBesideAnOutlier) {
  // Only the others count, since the outliers meet zeros.
  for (std::int64_t row = 0; row < 65; ++row) row_of(a_, row)[7] = 3000;
  for (std::int64_t row = 0; row < 97; ++row) row_of(b_, row)[7] = 0;
  const std::vector<double> exact = times(a_, b_, Device::open("reference")).values();
  EXPECT_TRUE(are_within(times(a_, b_, native()).values(), exact, 0.05 * scale_of(exact)));
  EXPECT_TRUE(are_below(errors_of(a_, b_), 15 * usual_error));
}

TEST_F(RoundedProducts, KeepRowsOfEverySize) {
  // From subnormal rows to the largest floats, in either operand, and zeros.
  const auto spread = [](Array& matrix) {
    const std::int64_t rows = matrix.shape()[0];
    for (std::int64_t row = 0; row < rows; ++row) {
      const auto exponent = static_cast<int>(-147 + 273 * row / (rows - 1));
      for (float& value : row_of(matrix, row))
        value = row >= 9 && row < 13 ? 0 : std::ldexp(value, exponent);
    }
  };
  const auto scaled = [](Array matrix, int exponent) {
    for (float& value : matrix.data<float>()) value = std::ldexp(value, exponent);
    return matrix;
  };
  Array wide_a = a_, wide_b = b_;
  spread(wide_a);
  spread(wide_b);
  for (const int exponent : {-140, -70, -10}) {
    EXPECT_TRUE(are_below(errors_of(wide_a, scaled(b_, exponent)), worst_error)) << exponent;
    EXPECT_TRUE(are_below(errors_of(scaled(a_, exponent), wide_b), worst_error)) << exponent;
  }
  EXPECT_TRUE(are_below(errors_of(scaled(a_, -146), scaled(b_, 125)), worst_error));
  EXPECT_TRUE(are_below(errors_of(scaled(a_, 125), scaled(b_, -146)), worst_error));
}

TEST_F(RoundedProducts, TurnJustTheRowsAndColumnsOfNanOrInfinityToNan) {
  for (const int row : {10, 11}) std::ranges::fill(row_of(a_, row), 0);
  const std::vector<double> before = times(a_, b_, native()).values();
  row_of(a_, 2)[332] = row_of(b_, 96)[0] = NAN;
  row_of(a_, 5)[0] = INFINITY;
  row_of(b_, 40)[200] = -INFINITY;
  for (const Array& result : in_both_layouts(a_, b_)) {
    std::vector<double> expected = before;
    for (int i = 0; i < 65 * 97; ++i) {
      if (i / 97 == 2 || i / 97 == 5 || i % 97 == 40 || i % 97 == 96) expected[i] = NAN;
    }
    EXPECT_TRUE(
        agrees(result, Array::of(DType::f32, {65, 97}, expected), "cpu in native precision"));
  }
}

}  // namespace
}  // namespace einloom::testing
#endif

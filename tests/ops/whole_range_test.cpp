// Each elementwise function across all of f32, in units in the last place.
#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/random.h"
#include "ops/known_values.h"
#include "support/table_tests.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

using Values = std::vector<double>;

struct Function {
  const char* name;
  int arity;
  Tensor (*apply)(In);
  /// For a result that fades or cancels, the error is measured by the larger argument, up to this.
  double argument_scale = 0;
  /// On a GPU, the error is measured by this at least, for arguments up to `gpu_limit`.
  double gpu_scale = 0;
  double gpu_limit = inf;
};

const Function functions[] = {
    {"negate", 1, [](In x) { return -x[0]; }},
    {"abs", 1, [](In x) { return abs(x[0]); }},
    {"relu", 1, [](In x) { return relu(x[0]); }},
    {"floor", 1, [](In x) { return floor(x[0]); }},
    {"ceil", 1, [](In x) { return ceil(x[0]); }},
    {"round", 1, [](In x) { return round(x[0]); }},
    {"exp", 1, [](In x) { return exp(x[0]); }},
    {"expm1", 1, [](In x) { return expm1(x[0]); }},
    {"log", 1, [](In x) { return log(x[0]); }, 0, 1},
    {"log1p", 1, [](In x) { return log1p(x[0]); }},
    {"sqrt", 1, [](In x) { return sqrt(x[0]); }},
    {"rsqrt", 1, [](In x) { return rsqrt(x[0]); }},
    {"sin", 1, [](In x) { return sin(x[0]); }, 0, 1, 1e4},
    {"cos", 1, [](In x) { return cos(x[0]); }, 0, 1, 1e4},
    {"tanh", 1, [](In x) { return tanh(x[0]); }},
    {"erf", 1, [](In x) { return erf(x[0]); }},
    {"sigmoid", 1, [](In x) { return sigmoid(x[0]); }},
    {"elu", 1, [](In x) { return elu(x[0]); }},
    {"softplus", 1, [](In x) { return softplus(x[0]); }},
    {"silu", 1, [](In x) { return silu(x[0]); }, 2},
    {"gelu", 1, [](In x) { return gelu(x[0]); }, 2},
    {"gelu_tanh", 1, [](In x) { return gelu_tanh(x[0]); }, 2},
    {"gelu_quick", 1, [](In x) { return gelu_quick(x[0]); }, 2},
    {"to f16", 1, [](In x) { return x[0].as(DType::f16); }},
    {"to bf16", 1, [](In x) { return x[0].as(DType::bf16); }},
    {"to i32", 1, [](In x) { return x[0].as(DType::i32); }},
    {"to bool", 1, [](In x) { return x[0].as(DType::boolean); }},
    {"add", 2, [](In x) { return x[0] + x[1]; }},
    {"subtract", 2, [](In x) { return x[0] - x[1]; }},
    {"multiply", 2, [](In x) { return x[0] * x[1]; }},
    {"divide", 2, [](In x) { return x[0] / x[1]; }},
    {"floor_divide", 2, [](In x) { return floor_divide(x[0], x[1]); }},
    {"remainder", 2, [](In x) { return remainder(x[0], x[1]); }},
    {"remainder by 4", 1, [](In x) { return remainder(x[0], 4); }},
    {"atan2", 2, [](In x) { return atan2(x[0], x[1]); }},
    {"pow", 2, [](In x) { return pow(x[0], x[1]); }},
    {"maximum", 2, [](In x) { return maximum(x[0], x[1]); }},
    {"minimum", 2, [](In x) { return minimum(x[0], x[1]); }},
    {"logaddexp", 2, [](In x) { return logaddexp(x[0], x[1]); }, 2},
    {"less", 2, [](In x) { return x[0] < x[1]; }},
    {"less_equal", 2, [](In x) { return x[0] <= x[1]; }},
    {"equal", 2, [](In x) { return x[0] == x[1]; }},
    {"not_equal", 2, [](In x) { return x[0] != x[1]; }},
};

/// Special values, `count` random ones of any exponent, and as many in each of the ranges where
/// the functions bend and where `exp` ends; all with both signs.
Values arguments(int count) {
  Values values = {0, 0x1p-149, FLT_MIN, 0.5, 1, 2, 3, 0x1p24, 0x1p31, FLT_MAX, inf, nan};
  for (int i = 0; i < count; ++i) {
    const int exponent = static_cast<int>(random_bits(0, i) % 277) - 149;
    values.push_back(std::ldexp(1.0 + random_uniform(1, i), exponent));
    values.push_back(6.0 * random_uniform(2, i));
    values.push_back(110.0 * random_uniform(3, i));
  }
  for (std::size_t i = 0, positives = values.size(); i < positives; ++i) {
    values.push_back(-values[i]);
  }
  return values;
}

/// One vector, or two that hold every pair.
std::vector<Array> inputs_for(int arity) {
  if (arity == 1) return {f32(arguments(4000))};
  const Values values = arguments(20);
  Values firsts, seconds;
  for (double first : values) {
    firsts.insert(firsts.end(), values.size(), first);
    seconds.insert(seconds.end(), values.begin(), values.end());
  }
  return {f32(firsts), f32(seconds)};
}

/// An error below the smallest normal number does not count.
double error_in_ulps(double actual, double expected, double least_scale) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  if (!std::isfinite(actual - expected)) return inf;
  if (std::abs(actual - expected) <= FLT_MIN) return 0;
  const double scale = std::max({std::abs(expected), least_scale, double{FLT_MIN}});
  return std::abs(actual - expected) / std::ldexp(FLT_EPSILON, std::ilogb(scale));
}

bool is_subnormal(double x) { return x != 0 && std::abs(x) < FLT_MIN; }

void check_whole_range(const Function& function, const std::string& device) {
  const std::vector<Array> inputs = inputs_for(function.arity);
  const auto run_on = [&](const std::string& name) {
    return Program([&](Trace&, In x) { return function.apply(x); }, Device::open(name))(inputs)[0];
  };
  const Array result = run_on(device);
  const Values actual = result.values();
  const Values expected = run_on("reference").values();
  const Values first = inputs.front().values();
  const Values last = inputs.back().values();
  const double allowed = result.dtype() == DType::f32 ? tolerance_of(device).ulps : 0;
  int wrong = 0;
  double worst = 0;
  std::string examples;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double argument = std::max(std::abs(first[i]), std::abs(last[i]));
    double least_scale = std::min(function.argument_scale, argument);
    if (!tolerance_of(device).is_ieee) {
      if (is_subnormal(first[i]) || is_subnormal(last[i]) || argument > function.gpu_limit)
        continue;
      least_scale = std::max(least_scale, function.gpu_scale);
    }
    const double error = error_in_ulps(actual[i], expected[i], least_scale);
    worst = std::max(worst, error);
    if (error <= allowed || ++wrong > 8) continue;
    examples += fmt::format("\n  of {:.9g}", first[i]);
    if (function.arity == 2) examples += fmt::format(" and {:.9g}", last[i]);
    examples += fmt::format(" is {:.9g}, not {:.9g}", actual[i], expected[i]);
  }
  EXPECT_EQ(wrong, 0) << "off by up to " << worst << " ulp; " << function.name << examples;
}

[[maybe_unused]] const bool whole_range_registered = [] {
  for (const Function& function : functions) {
    add_device_tests("WholeRange", function.name, std::bind_front(check_whole_range, function));
  }
  return true;
}();

}  // namespace
}  // namespace einloom::testing

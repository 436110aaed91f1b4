#include "support/tolerance.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/array.h"

namespace einloom::testing {
namespace {

// A result in half precision may round the other way twice: on its way, and at the end.
constexpr Tolerance tolerances[] = {
    {.device = "cpu", .f32 = 1e-5, .f16 = 0x1p-9, .bf16 = 0x1p-6, .ulps = 4},
    {"cpu in native precision", 2e-3, 0x1p-7, 0x1p-6, 4},
    {.device = "reference", .f32 = 1e-6, .f16 = 0x1p-9, .bf16 = 0x1p-6, .ulps = 1},
    {.device = "ggml:CPU", .f32 = 1e-5, .f16 = 0x1p-9, .bf16 = 0x1p-6, .ulps = 4},
    {"ggml:CPU with narrow weights", 2e-2, 0x1p-5, 0x1p-5, 4},
    {"ggml:Vulkan0", 1e-5, 0x1p-9, 0x1p-6, 64, false},
    {"ggml:Vulkan0 with tiles", 1e-3, 0x1p-9, 0x1p-6, 64, false},
    {"cuda", 1e-5, 0x1p-9, 0x1p-6, 4},
    {"cuda in tf32", 4e-3, 0x1p-7, 0x1p-6, 4},
    {"cuda in bf16", 3e-2, 0x1p-5, 0x1p-5, 4},
};

}  // namespace

double Tolerance::share(DType dtype) const {
  if (dtype == DType::f32) return f32;
  if (dtype == DType::f16) return f16;
  return dtype == DType::bf16 ? bf16 : 0;
}

std::span<const Tolerance> all_tolerances() { return tolerances; }

const Tolerance& tolerance_of(std::string_view device) {
  const auto* row = std::ranges::find(tolerances, device, &Tolerance::device);
  return row == std::end(tolerances) ? tolerances[0] : *row;
}

std::string row_for(const std::string& device, std::string_view explanation) {
  const auto says = [&](std::string_view words) {
    return explanation.find(words) != std::string_view::npos;
  };
  if (says("rounds its operands to f16")) return device + " with tiles";
  return says("rounds its second operand") ? device + " with narrow weights" : device;
}

double scale_of(std::span<const double> values) {
  double scale = 0;
  for (double value : values) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  return scale < 1e-12 ? 1 : scale;
}

::testing::AssertionResult are_within(std::span<const double> actual,
                                      std::span<const double> expected, double allowed) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  int wrong = 0;
  std::string examples;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i];
    const double e = expected[i];
    if (a == e || std::abs(a - e) <= allowed || (std::isnan(a) && std::isnan(e))) continue;
    if (++wrong <= 6) examples += fmt::format("\n  element {} is {:.9g}, not {:.9g}", i, a, e);
  }
  if (wrong == 0) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << fmt::format("{} of {} are off by more than {:.3g}:{}",
                                                      wrong, actual.size(), allowed, examples);
}

::testing::AssertionResult agrees(const Array& actual, const Array& expected,
                                  std::string_view device) {
  if (type_of(actual) != type_of(expected)) {
    return ::testing::AssertionFailure()
           << to_text(type_of(actual)) << ", not " << to_text(type_of(expected));
  }
  const std::vector<double> wanted = expected.values();
  const double allowed = tolerance_of(device).share(actual.dtype()) * scale_of(wanted);
  return are_within(actual.values(), wanted, allowed) << "\n  in " << to_text(type_of(actual));
}

}  // namespace einloom::testing

#include "ops/known_values.h"

#include <cmath>

#include "base/array.h"
#include "support/table_tests.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

Array vector_of(DType dtype, const std::vector<double>& values) {
  return Array::of(dtype, {std::ssize(values)}, values);
}

void check(const Known& known, const std::string& device) {
  if (known.needs_ieee && !tolerance_of(device).is_ieee) GTEST_SKIP() << "see docs/precision.md";
  Program program([&](Trace&, In x) { return known.function(x); }, Device::open(device));
  const std::vector<Array> results = program(known.inputs);
  ASSERT_EQ(results.size(), known.expected.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    ASSERT_EQ(to_text(type_of(results[i])), to_text(type_of(known.expected[i]))) << "result " << i;
    const std::vector<double> actual = results[i].values();
    const std::vector<double> expected = known.expected[i].values();
    // The rows in half precision are about rounding, which leaves no room.
    const double share = results[i].dtype() == DType::f32 ? tolerance_of(device).f32 : 0;
    for (std::size_t j = 0; j < actual.size(); ++j) {
      const double allowed = std::isfinite(expected[j]) ? share * std::abs(expected[j]) : 0;
      EXPECT_TRUE(are_within({&actual[j], 1}, {&expected[j], 1}, allowed))
          << "\n  which is element " << j << " of result " << i;
    }
  }
}

[[maybe_unused]] const bool known_values_registered = [] {
  for (auto family : {known_scalars, known_reductions, known_layers}) {
    for (const Known& known : family()) {
      add_device_tests("KnownValues", known.name, std::bind_front(check, known));
    }
  }
  return true;
}();

}  // namespace

Array f32(const std::vector<double>& values, const Shape& shape) {
  return vector_of(DType::f32, values).reshaped(shape);
}

Array f16(const std::vector<double>& values) { return vector_of(DType::f16, values); }

Array bf16(const std::vector<double>& values) { return vector_of(DType::bf16, values); }

Array i32(const std::vector<double>& values, const Shape& shape) {
  return vector_of(DType::i32, values).reshaped(shape);
}

Array bools(const std::vector<double>& values, const Shape& shape) {
  return vector_of(DType::boolean, values).reshaped(shape);
}

Tensor slope(Tensor y, Tensor x) { return gradients(sum(y), {x})[0]; }

}  // namespace einloom::testing

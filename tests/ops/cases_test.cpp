// Every case on every device against the reference, and its gradient against finite differences.
#include "ops/cases.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/array.h"
#include "base/dtype.h"
#include "base/random.h"
#include "passes/simplify.h"
#include "support/graphs.h"
#include "support/table_tests.h"
#include "support/tolerance.h"

namespace einloom::testing {

namespace {

const std::vector<Array>& reference_results(const Case& c) {
  static std::map<const Case*, std::vector<Array>> known;
  if (!known.contains(&c)) {
    known[&c] = Program(function_of(c, has_gradients(c)), Device::open("reference"))(inputs_of(c));
  }
  return known[&c];
}

// A device fuses differently when the backward pass needs its intermediate values, so both run.
void check_against_reference(const Case& c, const std::string& device) {
  const std::vector<Array> inputs = inputs_of(c);
  const std::vector<Array>& expected = reference_results(c);
  for (bool differentiate : {false, true}) {
    if (differentiate && !has_gradients(c)) continue;
    Program program(function_of(c, differentiate), Device::open(device));
    const std::vector<Array> actual = program(inputs);
    const std::string explanation = program.explain(inputs);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      ASSERT_TRUE(agrees(actual[i], expected[i], row_for(device, explanation)))
          << "result " << i << " of\n"
          << explanation;
    }
    ASSERT_TRUE(program(inputs) == actual) << "a second run gave other bits";
  }
}

/// A case as a function of doubles.
class Smooth {
 public:
  explicit Smooth(const Case& c) {
    std::vector<Type> types;
    for (const Array& input : inputs_of(c)) {
      types.push_back(type_of(input));
      point_.push_back(input.values());
    }
    forward_ = simplify(primitives_of(traced(function_of(c, false), types)));
    const ir::Graph backward = simplify(primitives_of(traced(function_of(c, true), types)));
    gradients_ = reference::evaluate(backward, point_);
    for (std::size_t i = 0; i < forward_.outputs.size(); ++i) {
      if (is_float(forward_.type(forward_.outputs[i]).dtype)) scale_ += scale_of(gradients_[i]);
    }
    gradients_.erase(gradients_.begin(), gradients_.begin() + std::ssize(forward_.outputs));
  }

  const std::vector<Values>& gradients() const { return gradients_; }
  /// How much the rounding of the outputs, long sums among them, may add to a `slope`.
  double rounding_error() const { return 1e-14 * scale_ / step; }

  /// The central difference of the weighted sum of the outputs, as one input moves.
  double slope(std::size_t input, const Values& direction) const {
    const std::vector<Values> ahead = moved(input, direction, step);
    const std::vector<Values> behind = moved(input, direction, -step);
    double slope = 0;
    for (std::size_t i = 0; i < ahead.size(); ++i) {
      const Type& type = forward_.type(forward_.outputs[i]);
      if (!is_float(type.dtype)) continue;
      const Values weights = factors(type.shape, i).values();
      for (std::size_t j = 0; j < weights.size(); ++j) {
        if (std::isfinite(ahead[i][j])) slope += weights[j] * (ahead[i][j] - behind[i][j]);
      }
    }
    return slope / (2 * step);
  }

 private:
  static constexpr double step = 1e-7;  // short enough to cross no kink among 100,000 elements

  std::vector<Values> moved(std::size_t input, const Values& direction, double by) const {
    std::vector<Values> point = point_;
    for (std::size_t i = 0; i < direction.size(); ++i) point[input][i] += by * direction[i];
    return reference::evaluate(forward_, point);
  }

  ir::Graph forward_;
  std::vector<Values> point_, gradients_;
  double scale_ = 0;  // of the outputs
};

// One wrong element of a gradient changes its product with a random direction.
void check_against_differences(const Case& c) {
  const Smooth smooth(c);
  std::size_t next = 0;
  for (std::size_t input = 0; input < c.inputs.size(); ++input) {
    if (!c.inputs[input].differentiated) continue;
    const Values& gradient = smooth.gradients()[next++];
    const Values direction = reals(c.inputs[input].shape, -1, 1).draw(scramble(input)).values();
    double predicted = 0;
    double squares = 0;
    for (std::size_t i = 0; i < gradient.size(); ++i) {
      predicted += gradient[i] * direction[i];
      squares += gradient[i] * gradient[i];
    }
    EXPECT_NEAR(predicted, smooth.slope(input, direction),
                1e-6 * std::sqrt(squares) + smooth.rounding_error())
        << "by input " << input;
  }
}

/// Rounding to half precision makes a function a staircase, of which differences say nothing.
bool rounds_to_half(const Case& c) {
  return std::ranges::any_of(c.inputs, [](const Sample& sample) {
    return sample.differentiated && sample.dtype != DType::f32;
  });
}

[[maybe_unused]] const bool registered = [] {
  for (const Case& c : all_cases()) {
    if (has_gradients(c) && !rounds_to_half(c)) {
      add_test("FiniteDifferences", c.name, [&c] { check_against_differences(c); });
    }
    add_device_tests("OpCase", c.name, std::bind_front(check_against_reference, std::cref(c)));
  }
  return true;
}();

// The compiler cannot list what a new function lacks in elements.cuh, which is compiled at run
// time, or in a target's code for integers. Every device runs the cases, so they must hold each
// function.
TEST(OpCases, ApplyEveryScalarFunctionToEachTypeThatItTakes) {
  std::set<std::pair<ir::Scalar, DType>> applied;
  for (const Case& c : all_cases()) {
    std::vector<Type> types;
    types.reserve(c.inputs.size());
    for (const Sample& input : c.inputs) types.push_back({input.dtype, input.shape});
    const ir::Graph graph = simplify(traced(function_of(c, false), types));
    for (const ir::Node& node : graph.nodes) {
      if (node.op == ir::Op::scalar)
        applied.emplace(node.get<ir::Scalar>(), graph.type(node.inputs.back()).dtype);
    }
  }
  for (int number = 0; number <= static_cast<int>(ir::Scalar::select); ++number) {
    const ir::ScalarInfo& row = ir::info(static_cast<ir::Scalar>(number));
    std::vector dtypes = {DType::f32, DType::i32};
    if (row.signature == ir::Signature::float_to_same) dtypes = {DType::f32};
    if (row.signature == ir::Signature::bool_to_bool) dtypes = {DType::boolean};
    for (const DType dtype : dtypes) {
      EXPECT_TRUE(applied.contains({row.scalar, dtype}))
          << "elementwise_cases.cpp needs a case of " << row.name << " on " << name_of(dtype);
    }
  }
}

}  // namespace
}  // namespace einloom::testing

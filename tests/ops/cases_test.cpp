// Every case on every device against the reference, and its gradient against finite differences.
#include "ops/cases.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>

#include "base/array.h"
#include "base/dtype.h"
#include "base/random.h"
#include "passes/simplify.h"
#include "support/graphs.h"
#include "support/tolerance.h"

namespace einloom::testing {

Case::Case(const char* name, std::initializer_list<Sample> inputs, Tensor (*function)(In))
    : name(name), inputs(inputs), one_(function) {}

Case::Case(const char* name, std::initializer_list<Sample> inputs, Outputs (*function)(In))
    : name(name), inputs(inputs), several_(function) {}

namespace {

const Cases& all_cases() {
  static const Cases all = [] {
    Cases joined;
    for (auto family : {elementwise_cases, movement_cases, indexing_cases, reduction_cases,
                        layer_cases, attention_cases, window_cases, second_derivative_cases}) {
      for (Case& c : family()) joined.push_back(std::move(c));
    }
    return joined;
  }();
  return all;
}

std::vector<Array> inputs_of(const Case& c) {
  std::vector<Array> arrays;
  arrays.reserve(c.inputs.size());
  for (const Sample& sample : c.inputs) {
    arrays.push_back(sample.draw(random_bits(named_key(0, c.name), arrays.size())));
  }
  return arrays;
}

bool has_gradients(const Case& c) { return std::ranges::any_of(c.inputs, &Sample::differentiated); }

/// The factor of each element of an output in the sum whose gradient is checked.
Array factors(const Shape& shape, std::size_t output) { return reals(shape, -1, 1).draw(output); }

/// The outputs, then the gradient by each differentiated input.
Outputs with_gradients(const Case& c, Trace& t, In x) {
  std::vector<Tensor> results = c(x).tensors;
  Tensor total = t.full({}, 0);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!is_float(results[i].dtype())) continue;
    total = total + sum(results[i] * t.constant(factors(results[i].shape(), i)));
  }
  std::vector<Tensor> sources;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (c.inputs[i].differentiated) sources.push_back(x[i]);
  }
  for (const Tensor& gradient : gradients(total, sources)) results.push_back(gradient);
  return results;
}

Traced<Outputs> function_of(const Case& c, bool differentiate) {
  return [&c, differentiate](Trace& t, In x) {
    return differentiate ? with_gradients(c, t, x) : c(x);
  };
}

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
    for (std::size_t i = 0; i < actual.size(); ++i) {
      ASSERT_TRUE(agrees(actual[i], expected[i], device)) << "result " << i << " of\n"
                                                          << program.explain(inputs);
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

class CaseTest : public ::testing::Test {
 public:
  explicit CaseTest(std::function<void()> check) : check_(std::move(check)) {}
  void TestBody() override { check_(); }

 private:
  std::function<void()> check_;
};

void add_test(const char* suite, std::string name, const std::function<void()>& check) {
  std::ranges::replace_if(name, [](char c) { return std::isalnum(c) == 0 && c != '/'; }, '_');
  ::testing::RegisterTest(suite, name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [check] { return new CaseTest(check); });
}

// Registered one by one, so that `--gtest_filter=OpCase.softmax*/cpu` finds them.
[[maybe_unused]] const bool registered = [] {
  const std::vector<std::string> devices = Device::names();
  for (const Case& c : all_cases()) {
    if (has_gradients(c) && !rounds_to_half(c)) {
      add_test("FiniteDifferences", c.name, [&c] { check_against_differences(c); });
    }
    for (const std::string& device : devices) {
      add_test("OpCase", c.name + "/" + device,
               [&c, device] { check_against_reference(c, device); });
    }
  }
  return true;
}();

}  // namespace
}  // namespace einloom::testing

#include "ops/cases.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/random.h"

namespace einloom::testing {
namespace {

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

}  // namespace

Case::Case(const char* name, std::initializer_list<Sample> inputs, Tensor (*function)(In))
    : name(name), inputs(inputs), one_(function) {}

Case::Case(const char* name, std::initializer_list<Sample> inputs, Outputs (*function)(In))
    : name(name), inputs(inputs), several_(function) {}

const Cases& all_cases() {
  static const Cases all = [] {
    Cases joined;
    for (auto family : {elementwise_cases, movement_cases, indexing_cases, reduction_cases,
                        layer_cases, attention_cases, expert_cases, recurrence_cases, window_cases,
                        resizing_cases, sequence_cases, second_derivative_cases}) {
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

Array factors(const Shape& shape, std::size_t output) { return reals(shape, -1, 1).draw(output); }

Traced<Outputs> function_of(const Case& c, bool differentiate) {
  return [&c, differentiate](Trace& t, In x) {
    return differentiate ? with_gradients(c, t, x) : c(x);
  };
}

}  // namespace einloom::testing

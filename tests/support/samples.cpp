#include "support/samples.h"

#include <cmath>
#include <utility>

#include "base/random.h"
#include "base/shape.h"

namespace einloom::testing {

Sample Sample::as(DType other) const {
  Sample sample = *this;
  sample.dtype = other;
  return sample;
}

Sample Sample::fixed() const {
  Sample sample = *this;
  sample.differentiated = false;
  return sample;
}

Array Sample::draw(std::uint64_t key) const {
  const bool whole = dtype == DType::i32 || dtype == DType::boolean || dtype == DType::u8;
  std::vector<double> values(element_count(shape));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double share = evenly_spaced ? (i + 0.3) / values.size() : random_uniform(key, i);
    values[i] = whole ? std::floor(low + share * (high + 1 - low)) : low + share * (high - low);
    if (evenly_spaced) std::swap(values[i], values[random_bits(key, i) % (i + 1)]);
  }
  return Array::of(dtype, shape, values);
}

Sample reals(Shape shape, double low, double high) {
  return {.shape = std::move(shape), .low = low, .high = high, .differentiated = true};
}

Sample positives(Shape shape) { return reals(std::move(shape), 0.25, 3); }

Sample distinct(Shape shape) {
  Sample sample = reals(std::move(shape));
  sample.evenly_spaced = true;
  return sample;
}

Sample integers(Shape shape, double low, double high) {
  return {.shape = std::move(shape), .dtype = DType::i32, .low = low, .high = high};
}

Sample flags(Shape shape) { return integers(std::move(shape), 0, 1).as(DType::boolean); }

}  // namespace einloom::testing

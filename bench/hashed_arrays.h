// Arrays and weights from the hash of hashed_data.h, as PyTorch's side makes them.
#pragma once

#include <einloom/einloom.h>

#include <cmath>

#include "hashed_data.h"

namespace bench {

inline einloom::Array uniform(const einloom::Shape& shape, std::uint32_t seed, float bound = 1) {
  einloom::Array array(einloom::DType::f32, shape);
  std::uint32_t index = 0;
  for (float& value : array.data<float>()) value = hashed_uniform(index++, seed) * bound;
  return array;
}

inline einloom::Array integers(const einloom::Shape& shape, std::uint32_t seed,
                               std::uint32_t limit) {
  einloom::Array array(einloom::DType::i32, shape);
  std::uint32_t index = 0;
  for (std::int32_t& value : array.data<std::int32_t>())
    value = static_cast<std::int32_t>(hash(index++, seed) % limit);
  return array;
}

/// Fills every tensor from a seed that its name gives. A matrix is scaled by its fan-in. A vector
/// lies around 1 if it is a norm's scale or variance, and else around 0.
inline void hash_by_name(einloom::Weights& weights) {
  for (const std::string& name : weights.names()) {
    std::uint32_t seed = 0;
    for (const char letter : name) seed = hash(letter, seed);
    const einloom::Shape shape = weights.get(name).shape();
    double fan_in = 1;
    for (std::size_t axis = 1; axis < shape.size(); ++axis)
      fan_in *= static_cast<double>(shape[axis]);
    const bool is_vector = shape.size() == 1;
    einloom::Array values =
        uniform(shape, seed, is_vector ? 0.25F : static_cast<float>(1 / std::sqrt(fan_in)));
    if (is_vector && (name.ends_with("weight") || name.ends_with("running_var"))) {
      for (float& value : values.data<float>()) value += 1;
    }
    weights.set(name, values);
  }
}

}  // namespace bench

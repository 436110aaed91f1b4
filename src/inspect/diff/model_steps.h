// What the model did between activations, as far as their values show it.
#pragma once

#include "storage/safetensors.h"

namespace einloom::inspect {

/// Whether each element of `after` depends only on the same element of `before`, as in a ReLU.
bool is_elementwise(const SafetensorsEntry& before, const SafetensorsEntry& after);

/// Whether `sum` is `a` plus `b`, as at a skip connection.
bool is_sum(const SafetensorsEntry& sum, const SafetensorsEntry& a, const SafetensorsEntry& b);

}  // namespace einloom::inspect

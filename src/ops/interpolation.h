// Resizing images.
#pragma once

#include "ops/primitives.h"

namespace einloom {

/// Keys' cubic with a = -3/4, as in PyTorch and ggml: the weight of a pixel at a distance of up to
/// 1, and of one from 1 to 2. `Number` is `double` or `Tensor`.
template <class Number>
Number inner_cubic_weight(const Number& distance) {
  return (1.25 * distance - 2.25) * distance * distance + 1;
}
template <class Number>
Number outer_cubic_weight(const Number& distance) {
  return -0.75 * (distance - 1) * (distance - 2) * (distance - 2);
}

Tensor interpolation_body(Tensor x, const ir::Resampling& resampling);

}  // namespace einloom

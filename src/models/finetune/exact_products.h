// llama.cpp's products without the rounding of their inputs.
#pragma once

#include <ggml.h>

namespace einloom::models {

/// A `cb_eval` that computes each product with a matrix of fewer than 32 bits again, in f32.
bool make_products_exact(ggml_tensor* node, bool ask, void* /*context*/);

}  // namespace einloom::models

// Convolution, pooling and interpolation. Contracts are those of ir/op.h.
#pragma once

#include "ir/graph.h"
#include "targets/ggml/lowering/contraction.h"

namespace einloom::ggml_target {

/// Whether `node` is one of the ops below, with a window that it takes.
bool has_window_kernel(const ir::Node& node);
/// Whether `interpolate` takes it, for an input of the shape `image`.
bool has_resampling_kernel(const ir::Resampling& resampling, const Shape& image);

Value convolution(const Value& x, const Value& weight, const ir::Window& window,
                  MatmulOptions options);
Value transposed_convolution(const Value& y, const Value& weight, const ir::Window& window,
                             MatmulOptions options);
Value convolution_weight_gradient(const Value& x, const Value& y, const ir::Window& window);

Value max_pool(const Value& x, const ir::Window& window);
Value average_pool(const Value& x, const ir::Window& window);

Value interpolate(const Value& x, const ir::Resampling& resampling);

}  // namespace einloom::ggml_target

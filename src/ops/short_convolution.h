// The convolution along time that comes before a recurrent layer.
#pragma once

#include <einloom/tensor.h>

namespace einloom {

/// Each channel of `x[b k-1+t c]` with its own `kernel[k c]`, giving f32 `[b t c]`. The first k - 1
/// rows are those before the first token. A token sees nothing before the latest of
/// `starts`, which is bool `[b t]` or no tensor.
Tensor short_convolution(Tensor x, Tensor kernel, const Tensor& starts,
                         Here here = Here::current());

}  // namespace einloom

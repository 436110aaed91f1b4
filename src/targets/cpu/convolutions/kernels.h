// einloom's own kernels for convolutions of one group, on channels-last images.
#pragma once

#include "targets/cpu/kernel.h"

namespace einloom::cpu {

/// For a `convolution_weight_gradient`. Winograd's method would turn its exact zeros, which ReLU
/// makes common, into rounding errors, and AdamW would scale those up to whole steps.
KernelPtr make_direct_weight_gradient(const plan::Call& call, const Environment& environment);

/// Whether its window is 3 by 3 without stride or dilation, and its sizes repay the transforms.
bool suits_winograd(const plan::Call& call);
/// For a convolution or a transposed one that `suits_winograd`.
KernelPtr make_winograd(const plan::Call& call, const Environment& environment);

}  // namespace einloom::cpu

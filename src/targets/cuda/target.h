// The cuda target, on any `Gpu`.
#pragma once

#include "targets/cuda/gpu.h"

namespace einloom::cuda {

/// `gpu` must outlive the target and all that it makes.
std::shared_ptr<Target> make_target(Gpu& gpu, ComputePrecision precision);

}  // namespace einloom::cuda

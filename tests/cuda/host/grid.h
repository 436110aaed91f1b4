// Running a kernel on the host, with a fiber for each thread of a block.
#pragma once

#include <functional>

#include "cuda/host/machine.h"
#include "targets/cuda/routines.h"

namespace einloom::testing {

/// The one that all kernels see.
Machine& host_machine();

/// Runs `thread` for each thread of the kernel's grid. Each warp runs as far ahead of the others as
/// the barriers let it, and shared memory starts as NaN, so a missing barrier gives wrong values.
/// Throws for a grid that an H100 refuses, a warp that diverges at a shuffle, and reported faults.
void run_grid(const cuda::Kernel& kernel, const std::function<void()>& thread);

}  // namespace einloom::testing

// Matrix products by cuBLASLt.
#pragma once

#include "targets/cuda/nvidia/check.h"
#include "targets/cuda/routines.h"

namespace einloom::cuda {

/// Null if cuBLASLt has no algorithm for it.
std::unique_ptr<Routine> make_routine(cublasLtHandle_t handle, cudaStream_t stream,
                                      const Product& product);

}  // namespace einloom::cuda

// cuDNN. Its front end takes minutes to compile, so dnn.cpp includes as little of ours as it can.
#pragma once

#include <cudnn.h>

#include <memory>

#include "targets/cuda/routines.h"

namespace einloom::cuda {

// These enqueue on the stream of `handle`. Null if cuDNN has no deterministic engine for the work.
std::unique_ptr<Routine> make_routine(cudnnHandle_t handle, const Convolution& convolution);
std::unique_ptr<Routine> make_routine(cudnnHandle_t handle, const FusedAttention& attention);

}  // namespace einloom::cuda

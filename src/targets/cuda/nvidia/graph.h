// Recording tasks as one CUDA graph.
#pragma once

#include "targets/cuda/gpu.h"
#include "targets/cuda/nvidia/check.h"

namespace einloom::cuda {

using GraphExecutable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

/// Captures the tasks, whose routines enqueue on `stream`, with only the edges that they name.
GraphExecutable capture(cudaStream_t stream, std::span<const Task> tasks);

}  // namespace einloom::cuda

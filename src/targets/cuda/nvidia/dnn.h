// cuDNN. Its front end takes minutes to compile, so dnn.cpp includes as little of ours as it can.
#pragma once

#include <cudnn.h>

#include <memory>
#include <string_view>

#include "targets/cuda/routines.h"

namespace einloom::cuda {

/// What cuDNN plans for.
struct DnnDevice {
  cudnnHandle_t handle = nullptr;  // on whose stream the routines enqueue
  /// Without a handle: a card in cuDNN's JSON. Such routines cannot be enqueued.
  std::string_view description;
};

// Null if cuDNN has no good engine for the work.
std::unique_ptr<Routine> make_routine(const DnnDevice& device, const Convolution& convolution);
std::unique_ptr<Routine> make_routine(const DnnDevice& device, const FusedAttention& attention);

}  // namespace einloom::cuda

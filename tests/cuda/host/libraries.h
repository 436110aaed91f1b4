// cuBLASLt and cuDNN as plain loops, from the descriptions that the libraries would get. Each
// throws for a description or an address that the library's manual rules out, and each asks for a
// workspace and spoils it.
#pragma once

#include <memory>

#include "targets/cuda/routines.h"

namespace einloom::testing {

std::unique_ptr<cuda::Routine> host_routine(const cuda::Product& product);
std::unique_ptr<cuda::Routine> host_routine(const cuda::Convolution& convolution);
std::unique_ptr<cuda::Routine> host_routine(const cuda::FusedAttention& attention);

}  // namespace einloom::testing

// The way into libeinloom-cuda.so, which alone depends on NVIDIA's libraries.
#pragma once

#include <memory>

#include "runtime/target.h"

/// Opens the GPU of this process, or throws an `Error` that says why there is none.
extern "C" void einloom_open_cuda(einloom::ComputePrecision precision,
                                  std::shared_ptr<einloom::Target>& target);

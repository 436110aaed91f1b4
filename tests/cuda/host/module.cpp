// The stand-in as a libeinloom-cuda.so, for the tests of other folders.
#include "targets/cuda/module.h"

#include <cstdlib>

#include "cuda/host/gpu.h"
#include "targets/cuda/target.h"

void einloom_open_cuda(einloom::ComputePrecision precision,
                       std::shared_ptr<einloom::Target>& target) {
  einloom::testing::HostGpuOptions options;
  if (const char* bytes = std::getenv("EINLOOM_STAND_IN_MEMORY"))
    options.memory = std::stoull(bytes);
  static auto* const gpu = new einloom::testing::HostGpu(options);  // outlives every static
  unsetenv("LD_PRELOAD");  // the compiler has no use for einloom
  target = einloom::cuda::make_target(*gpu, precision);
}

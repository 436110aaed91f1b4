// The files of kernels/, which the build embeds so that NVRTC can include them anywhere.
#pragma once

#include <span>

namespace einloom::cuda {

struct KernelHeader {
  const char* name;
  const char* text;
};

std::span<const KernelHeader> kernel_headers();

}  // namespace einloom::cuda

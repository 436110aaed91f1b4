// The generated CUDA C++, compiled for the host.
#pragma once

#include <map>

#include "targets/cuda/routines.h"

namespace einloom::testing {

/// All kernels that are new are compiled together when the first of them runs. So a test is quick
/// if it builds all its programs before it runs any.
class HostKernels {
 public:
  cuda::Routine* add(const cuda::Kernel& kernel);
  /// Each once.
  std::vector<std::string> sources() const;

 private:
  struct Entry final : cuda::Routine {
    void enqueue(std::span<void* const> operands) override;

    HostKernels* owner = nullptr;
    cuda::Kernel kernel;
    void (*thread)(void* const* operands) = nullptr;
  };

  void compile_new();

  std::map<std::string, Entry> entries_;
};

}  // namespace einloom::testing

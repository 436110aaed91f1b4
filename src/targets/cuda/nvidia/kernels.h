// Generated kernels on the card.
#pragma once

#include <map>

#include "targets/cuda/gpu.h"
#include "targets/cuda/nvidia/check.h"
#include "targets/cuda/nvidia/compiler.h"

namespace einloom::cuda {

/// The kernels of a process. Each is compiled and loaded once, and stays loaded.
class Kernels {
 public:
  Kernels(int device, cudaStream_t stream, Compiler compiler)
      : device_(device), stream_(stream), compiler_(std::move(compiler)) {}

  /// It can be enqueued once it is loaded. One that only served to estimate memory never is.
  Routine* add(const Kernel& kernel);
  void load_for(std::span<const Task> tasks);

 private:
  struct Entry final : Routine {
    void enqueue(std::span<void* const> operands) override;

    Kernel kernel;
    cudaStream_t stream = nullptr;
    cudaKernel_t loaded = nullptr;
  };

  void load(Entry& entry, const std::string& image) const;

  int device_;
  cudaStream_t stream_;
  Compiler compiler_;
  std::map<std::string, Entry> entries_;
};

}  // namespace einloom::cuda

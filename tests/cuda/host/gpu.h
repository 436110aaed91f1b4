// A stand-in for the GPU, on which the cuda target's own plans and kernels run on the host.
#pragma once

#include <list>

#include "cuda/host/kernels.h"
#include "targets/cuda/gpu.h"

namespace einloom::testing {

struct HostGpuOptions {
  std::size_t memory = std::size_t{80} << 30;
  /// Without it, programs can only be built. That touches no memory, so they may be large.
  bool computes = true;
  bool has_dnn = true;
};

/// New memory is NaN, and a store just outside it fails the test. Of the tasks that may run, the
/// latest always goes first, so a missing dependency gives wrong values.
class HostGpu : public cuda::Gpu {
 public:
  explicit HostGpu(const HostGpuOptions& options = {})
      : options_(options), properties_{"a stand-in", options.memory, 132} {}

  /// The cuda target on this stand-in, which must outlive all that uses it.
  Device device(ComputePrecision precision = ComputePrecision::f32);
  std::vector<std::string> kernel_sources() const { return kernels_.sources(); }

  const Properties& properties() const override { return properties_; }
  std::size_t free_memory() override;
  std::byte* allocate(std::size_t bytes) override;
  void release(std::byte* memory) noexcept override;

  void upload(std::byte* to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, const std::byte* from) override;
  void upload_aside(std::byte* to, std::span<const std::byte> from) override;
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override;

  cuda::Routine* routine(const cuda::Kernel& kernel) override { return kernels_.add(kernel); }
  cuda::Routine* routine(const cuda::Product& product) override;
  cuda::Routine* routine(const cuda::Convolution& convolution) override;
  cuda::Routine* routine(const cuda::FusedAttention& attention) override;

  Replay record(std::span<const cuda::Task> tasks) override;
  /// As if all other processes had the same values.
  AllReduce connect(const Ranks& ranks) override;

  /// A letter for each call so far: upload, download, upload aside, copy, and graph.
  std::string history;

 private:
  HostGpuOptions options_;
  Properties properties_;
  HostKernels kernels_;
  std::list<std::unique_ptr<cuda::Routine>> routines_;
  std::map<std::byte*, std::size_t> allocations_;
};

}  // namespace einloom::testing

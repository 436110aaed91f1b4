// The seam between the cuda target and NVIDIA's libraries, which only nvidia/ calls.
#pragma once

#include <memory>

#include "runtime/target.h"
#include "targets/cuda/routines.h"

namespace einloom::cuda {

/// A node of a graph.
struct Task {
  Routine* routine = nullptr;
  std::vector<void*> operands;
  std::vector<int> after;  // the earlier tasks that must have ended
};

/// Copies, graphs and sums take effect in the order in which they are issued.
class Gpu {
 public:
  struct Properties {
    std::string name;
    std::size_t memory = 0;
    int multiprocessors = 0;
  };
  /// Each call issues a whole graph, and does not wait for it.
  using Replay = std::function<void()>;
  /// Sums arrays of the device in place over all processes.
  using AllReduce = std::function<void(std::span<const std::span<float>>)>;

  virtual ~Gpu() = default;

  virtual const Properties& properties() const = 0;
  virtual std::size_t free_memory() = 0;
  /// Starts on a multiple of 256 bytes. Null if there is not enough.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  virtual void release(std::byte* memory) noexcept = 0;

  // These three are done with the host's memory when they return.
  virtual void upload(std::byte* to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const std::byte* from) = 0;
  /// Runs beside the graphs that were issued after the last `copy`.
  virtual void upload_aside(std::byte* to, std::span<const std::byte> from) = 0;
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;

  // Routines live as long as the `Gpu`. A library that cannot do the work gives null.
  virtual Routine* routine(const Kernel& kernel) = 0;
  virtual Routine* routine(const Product& product) = 0;
  virtual Routine* routine(const Convolution& convolution) = 0;
  virtual Routine* routine(const FusedAttention& attention) = 0;

  /// Compiles the kernels that are new, and runs nothing.
  virtual Replay record(std::span<const Task> tasks) = 0;
  virtual AllReduce connect(const Ranks& ranks) = 0;
};

}  // namespace einloom::cuda

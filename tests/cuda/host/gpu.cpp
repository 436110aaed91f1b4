#include "cuda/host/gpu.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "cuda/host/libraries.h"
#include "runtime/store.h"
#include "targets/cuda/target.h"

namespace einloom::testing {
namespace {

constexpr std::size_t margin = 256;  // on each side of an allocation
constexpr std::byte poison{0xFF};

/// The order in which the latest task that may run always does.
std::vector<cuda::Task> latest_first(std::span<const cuda::Task> tasks) {
  std::vector<cuda::Task> order;
  std::vector<bool> is_done(tasks.size());
  while (order.size() < tasks.size()) {
    auto next = std::ssize(tasks) - 1;
    const auto has_run = [&](int task) -> bool { return is_done[task]; };
    while (is_done[next] || !std::ranges::all_of(tasks[next].after, has_run)) --next;
    is_done[next] = true;
    order.push_back(tasks[next]);
  }
  return order;
}

}  // namespace

Device HostGpu::device(ComputePrecision precision) {
  return Access::device(cuda::make_target(*this, precision));
}

std::size_t HostGpu::free_memory() {
  std::size_t free = properties_.memory;
  for (const auto& [memory, bytes] : allocations_) free -= bytes;
  return free;
}

std::byte* HostGpu::allocate(std::size_t bytes) {
  if (bytes > free_memory()) return nullptr;
  auto* block = static_cast<std::byte*>(operator new(bytes + 2 * margin, std::align_val_t(margin)));
  if (options_.computes) std::fill_n(block, bytes + 2 * margin, poison);
  allocations_[block + margin] = bytes;
  return block + margin;
}

void HostGpu::release(std::byte* memory) noexcept {
  for (std::byte* outside : {memory - margin, memory + allocations_[memory]}) {
    if (options_.computes && std::count(outside, outside + margin, poison) != margin)
      ADD_FAILURE() << "a kernel stored outside its memory";
  }
  allocations_.erase(memory);
  operator delete(memory - margin, std::align_val_t(margin));
}

void HostGpu::upload(std::byte* to, std::span<const std::byte> from) {
  history += 'u';
  if (options_.computes) std::memcpy(to, from.data(), from.size());
}

void HostGpu::download(std::span<std::byte> to, const std::byte* from) {
  history += 'd';
  std::memcpy(to.data(), from, to.size());
}

void HostGpu::upload_aside(std::byte* to, std::span<const std::byte> from) {
  history += 'a';
  std::memcpy(to, from.data(), from.size());
}

void HostGpu::copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  history += 'c';
  std::memcpy(to, from, bytes);
}

cuda::Routine* HostGpu::routine(const cuda::Product& product) {
  return routines_.emplace_back(host_routine(product)).get();
}

cuda::Routine* HostGpu::routine(const cuda::Convolution& convolution) {
  return options_.has_dnn ? routines_.emplace_back(host_routine(convolution)).get() : nullptr;
}

cuda::Routine* HostGpu::routine(const cuda::FusedAttention& attention) {
  return options_.has_dnn ? routines_.emplace_back(host_routine(attention)).get() : nullptr;
}

cuda::Gpu::Replay HostGpu::record(std::span<const cuda::Task> tasks) {
  return [this, order = latest_first(tasks)] {
    history += 'g';
    for (const cuda::Task& task : order) task.routine->enqueue(task.operands);
  };
}

cuda::Gpu::AllReduce HostGpu::connect(const Ranks& ranks) {
  return [count = static_cast<float>(ranks.count)](std::span<const std::span<float>> arrays) {
    for (const std::span<float> array : arrays) {
      for (float& value : array) value *= count;
    }
  };
}

}  // namespace einloom::testing

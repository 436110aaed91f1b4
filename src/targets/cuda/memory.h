// Memory on a GPU.
#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "targets/cuda/gpu.h"

namespace einloom::cuda {

/// Counts what one device handle has allocated. Its memory may outlive the target.
struct Heap {
  Gpu& gpu;
  std::atomic<std::size_t> held = 0, peak = 0;
};

class DeviceMemory {
 public:
  /// Throws an `Error` with the sizes and `purpose` if there is not enough.
  DeviceMemory(std::shared_ptr<Heap> heap, std::size_t bytes, std::string_view purpose);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  std::byte* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<Heap> heap_;
  std::size_t bytes_;
  std::byte* data_ = nullptr;
};

/// The temporaries of all programs of one device, whose graphs run one after another. It has the
/// size that the largest of them needs, and moves when that changes. Hold `mutex` for each call.
class SharedArena {
 public:
  explicit SharedArena(std::shared_ptr<Heap> heap) : heap_(std::move(heap)) {}

  /// Throws an `Error` with the sizes if there is not enough memory, and then claims nothing.
  void claim(std::size_t bytes);
  void give_up(std::size_t bytes) noexcept;
  /// Where it lies until the next of those two calls.
  std::byte* data();
  /// Whether it is the block that `generation` was the number of.
  bool is_still(std::int64_t generation) const { return memory_ && generation == generation_; }
  std::int64_t generation() const { return generation_; }
  std::size_t bytes() const { return memory_ ? memory_->bytes() : 0; }

  std::mutex mutex;

 private:
  void allocate(std::size_t bytes);

  std::shared_ptr<Heap> heap_;
  std::multiset<std::size_t> claims_;
  std::int64_t generation_ = 0;
  std::optional<DeviceMemory> memory_;
};

class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(const std::shared_ptr<Heap>& heap, const Type& type)
      : Buffer(type), heap_(heap), memory_(heap, bytes(), to_text(type)) {}

  /// The memory of a buffer that is known to be a `DeviceBuffer`.
  static std::byte* data_of(const Buffer& buffer) {
    return static_cast<const DeviceBuffer&>(buffer).memory_.data();
  }

  void write(std::span<const std::byte> from) override;
  void read(std::span<std::byte> to) const override;
  void expect(std::span<const std::byte> next) override;

 private:
  std::shared_ptr<Heap> heap_;
  DeviceMemory memory_;
  // What `expect` brought, on the host and on the device.
  std::vector<std::byte> expected_;
  std::optional<DeviceMemory> arrived_;
};

}  // namespace einloom::cuda

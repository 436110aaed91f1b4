// Memory for the targets that compute on the host.
#pragma once

#include <cstdlib>

#include "runtime/target.h"

namespace einloom {

/// The machine's physical memory, in bytes.
std::size_t host_memory_size();
/// How much more of it this process may use now.
std::size_t available_host_memory();

[[noreturn]] void fail_out_of_host_memory(std::size_t bytes, std::string_view purpose);

/// Zeroed bytes that start on a cache line.
class HostMemory {
 public:
  static constexpr std::size_t alignment = 64;

  HostMemory() = default;
  /// Throws an `Error` that names the size and `purpose` if there is not enough.
  HostMemory(std::size_t bytes, std::string_view purpose);

  std::byte* data() const { return data_; }

 private:
  std::unique_ptr<void, decltype(&std::free)> block_{nullptr, &std::free};
  std::byte* data_ = nullptr;
};

class HostBuffer : public Buffer {
 public:
  explicit HostBuffer(const Type& type)
      : Buffer(type), memory_(bytes(), to_text(type)), data_(memory_.data()) {}
  /// Over memory that the caller keeps alive.
  HostBuffer(const Type& type, std::byte* data) : Buffer(type), data_(data) {}

  /// As `Target::borrow`.
  static std::unique_ptr<Buffer> borrow(const Type& type, std::span<std::byte> memory);

  /// The memory of a buffer that is known to be a `HostBuffer`.
  static std::byte* data_of(const Buffer& buffer) {
    return static_cast<const HostBuffer&>(buffer).data_;
  }

  void write(std::span<const std::byte> from) override;
  void read(std::span<std::byte> to) const override;
  std::span<const std::byte> in_host_memory() const override { return {data_, bytes()}; }

 private:
  HostMemory memory_;
  std::byte* data_;
};

}  // namespace einloom

#include "runtime/host_memory.h"

#include <unistd.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "runtime/free_memory.h"

namespace einloom {

std::size_t host_memory_size() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

std::size_t available_host_memory() { return free_host_memory().value_or(host_memory_size()); }

void fail_out_of_host_memory(std::size_t bytes, std::string_view purpose) {
  fail("out of memory: {} needs {} MiB, and the machine has {} MiB", purpose, bytes >> 20,
       host_memory_size() >> 20);
}

HostMemory::HostMemory(std::size_t bytes, std::string_view purpose) {
  // calloc leaves the pages of a large block untouched until they are used.
  std::size_t space = bytes + alignment;
  if (bytes < host_memory_size()) block_.reset(std::calloc(space, 1));
  if (!block_) fail_out_of_host_memory(bytes, purpose);
  void* start = block_.get();
  data_ = static_cast<std::byte*>(std::align(alignment, bytes, start, space));
}

std::unique_ptr<Buffer> HostBuffer::borrow(const Type& type, std::span<std::byte> memory) {
  ensure(memory.size() == type.bytes(), "borrowed memory must have the tensor's size");
  // u8 may be quantized blocks, which hold f32 at most.
  const std::size_t alignment = type.dtype == DType::u8 ? alignof(float) : size_of(type.dtype);
  if (reinterpret_cast<std::uintptr_t>(memory.data()) % alignment != 0) return nullptr;
  return std::make_unique<HostBuffer>(type, memory.data());
}

void HostBuffer::write(std::span<const std::byte> from) {
  ensure(from.size() == bytes(), "a write must fill the buffer");
  std::copy_n(from.data(), bytes(), data_);
}

void HostBuffer::read(std::span<std::byte> to) const {
  ensure(to.size() == bytes(), "a read must take the whole buffer");
  std::copy_n(data_, bytes(), to.data());
}

}  // namespace einloom

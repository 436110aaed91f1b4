#include "runtime/host_memory.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"

namespace einloom {

std::size_t host_memory_size() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

HostMemory::HostMemory(std::size_t bytes, std::string_view purpose) {
  // calloc leaves the pages of a large block untouched until they are used.
  std::size_t space = bytes + alignment;
  if (bytes < host_memory_size()) block_.reset(std::calloc(space, 1));
  if (!block_) {
    fail("out of memory: {} needs {} MiB, and the machine has {} MiB", purpose, bytes >> 20,
         host_memory_size() >> 20);
  }
  void* start = block_.get();
  data_ = static_cast<std::byte*>(std::align(alignment, bytes, start, space));
}

void HostBuffer::write(std::span<const std::byte> from) {
  ensure(from.size() == bytes(), "a write must fill the buffer");
  std::copy_n(from.data(), bytes(), memory_.data());
}

void HostBuffer::read(std::span<std::byte> to) const {
  ensure(to.size() == bytes(), "a read must take the whole buffer");
  std::copy_n(memory_.data(), bytes(), to.data());
}

}  // namespace einloom

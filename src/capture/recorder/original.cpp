#include "capture/recorder/original.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

namespace einloom::capture {

void Original::write(std::span<const std::byte> written, std::size_t offset, std::size_t size) {
  if (written.size() == size && map_again(written)) return;
  if (mapping_) copy_.assign(bytes_.begin(), bytes_.end());
  mapping_.reset();
  copy_.resize(size);
  std::ranges::copy(written, copy_.data() + offset);
  bytes_ = copy_;
}

bool Original::map_again(std::span<const std::byte> written) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(written.data()) % getpagesize();
  const std::size_t length = lead + written.size();
  // With an old size of 0 this makes a second mapping, of shared memory only.
  void* start = mremap(const_cast<std::byte*>(written.data()) - lead, 0, length, MREMAP_MAYMOVE);
  if (start == MAP_FAILED) return false;
  std::shared_ptr<void> mapping(start, [length](void* pages) { munmap(pages, length); });
  // If we could write to it, so can the program.
  if (mprotect(start, length, PROT_READ | PROT_WRITE) == 0 || errno != EACCES) return false;
  mapping_ = std::move(mapping);
  copy_ = std::vector<std::byte>();
  bytes_ = {static_cast<const std::byte*>(start) + lead, written.size()};
  return true;
}

}  // namespace einloom::capture

#include "targets/cpu/buffer.h"

#include "base/error.h"
#include "targets/cpu/kernel.h"

namespace einloom::cpu {

// Copying a batch on one thread would keep all the others waiting.
void CpuBuffer::write(std::span<const std::byte> from) {
  constexpr std::size_t least_bytes_of_a_share = 128 << 10;
  const int shares =
      static_cast<int>(std::min<std::size_t>(threads_, bytes() / least_bytes_of_a_share));
  if (shares < 2) return HostBuffer::write(from);
  ensure(from.size() == bytes(), "a write must fill the buffer");
#pragma omp parallel for num_threads(threads_)
  for (int share = 0; share < shares; ++share) {
    const Range mine = Share{share, shares}.of(std::ssize(from));
    std::copy(from.begin() + mine.begin, from.begin() + mine.end, data_of(*this) + mine.begin);
  }
}

}  // namespace einloom::cpu

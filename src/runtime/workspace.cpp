#include "runtime/workspace.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "runtime/host_memory.h"

namespace einloom {
namespace {

std::size_t in_whole_pages(std::size_t bytes) {
  return round_up(static_cast<std::int64_t>(std::max<std::size_t>(bytes, 1)),
                  sysconf(_SC_PAGESIZE));
}

/// Addresses cost nothing, unless `ulimit -v` counts them.
std::size_t addresses_to_reserve(std::size_t bytes) {
  constexpr std::size_t fewest = 1 << 28;
  constexpr std::size_t growth = 64;
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) return bytes;
  return std::min(std::max(fewest, growth * bytes), in_whole_pages(host_memory_size()));
}

}  // namespace

class Workspace::Block {
 public:
  explicit Block(std::size_t capacity)
      : data_(static_cast<std::byte*>(
            mmap(nullptr, capacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        capacity_(data_ == MAP_FAILED ? 0 : capacity) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    if (capacity_ > 0) munmap(data_, capacity_);
  }

  /// False if there is no room.
  bool lend(std::size_t bytes) {
    const auto held = lock();
    if (bytes > capacity_ || mprotect(data_, bytes, PROT_READ | PROT_WRITE) != 0) return false;
    // Each row of a large matrix would have a page of its own. Huge ones would bloat a small block.
    constexpr std::size_t large = 64 << 20;
    if (bytes >= large) madvise(data_, bytes, MADV_HUGEPAGE);
    leases_.insert(bytes);
    return true;
  }

  void take_back(std::size_t bytes) {
    const auto held = lock();
    leases_.erase(leases_.find(bytes));
    if (const std::size_t kept = largest(); kept < bytes)
      madvise(data_ + kept, bytes - kept, MADV_DONTNEED);
  }

  std::size_t largest() const { return leases_.empty() ? 0 : *leases_.rbegin(); }
  std::byte* data() const { return data_; }
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

 private:
  std::byte* data_;
  std::size_t capacity_;
  std::mutex mutex_;
  std::multiset<std::size_t> leases_;
};

Workspace::Lease::Lease(Workspace& workspace, std::size_t bytes, std::string_view purpose)
    : bytes_(in_whole_pages(bytes)) {
  if (bytes >= host_memory_size()) fail_out_of_host_memory(bytes, purpose);
  const std::lock_guard held(workspace.mutex_);
  block_ = workspace.newest_.lock();
  if (block_ && block_->lend(bytes_)) return;
  block_ = std::make_shared<Block>(addresses_to_reserve(bytes_));
  if (!block_->lend(bytes_)) fail_out_of_host_memory(bytes, purpose);
  workspace.newest_ = block_;
}

Workspace::Lease::~Lease() { block_->take_back(bytes_); }

std::byte* Workspace::Lease::data() const { return block_->data(); }

std::unique_lock<std::mutex> Workspace::Lease::lock() const { return block_->lock(); }

std::size_t Workspace::size() const {
  const std::lock_guard held(mutex_);
  const std::shared_ptr<Block> block = newest_.lock();
  if (!block) return 0;
  const auto block_held = block->lock();
  return block->largest();
}

}  // namespace einloom

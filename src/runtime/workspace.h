// Host memory for the temporaries of all the programs of one device, which run one at a time.
#pragma once

#include <memory>
#include <mutex>
#include <string_view>

namespace einloom {

/// Leases overlap in one block, which has pages for the largest of them. It reserves addresses well
/// beyond that, so that it grows without moving. Its contents do not last between runs.
class Workspace {
  class Block;

 public:
  /// One program's claim.
  class Lease {
   public:
    /// Throws an `Error` that names the size and `purpose` if there is not enough memory.
    Lease(Workspace& workspace, std::size_t bytes, std::string_view purpose);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    std::byte* data() const;
    /// Keeps the memory for this program alone.
    [[nodiscard]] std::unique_lock<std::mutex> lock() const;

   private:
    std::shared_ptr<Block> block_;
    std::size_t bytes_;
  };

  /// The bytes that a new lease would reuse.
  std::size_t size() const;

 private:
  mutable std::mutex mutex_;
  std::weak_ptr<Block> newest_;  // an older one lasts until its leases have ended
};

}  // namespace einloom

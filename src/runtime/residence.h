// For a target whose executables cannot share their temporaries: dropping those that are idle, and
// building them again when they next run.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "runtime/target.h"

namespace einloom {

/// The executables of one device. Use `std::make_shared`: they keep it alive.
class Residence : public std::enable_shared_from_this<Residence> {
 public:
  using Build = std::function<std::unique_ptr<Executable>()>;

  /// Idle executables may keep an eighth of what they and `free_memory` come to.
  explicit Residence(std::function<std::size_t()> free_memory)
      : free_memory_(std::move(free_memory)) {}

  /// Calls `build` now, and again after each eviction. `bytes` is what its result holds.
  std::unique_ptr<Executable> admit(std::size_t bytes, Build build);
  /// The bytes of all that are built.
  std::size_t held() const;

 private:
  class Guest;
  struct Room {
    std::size_t bytes;
    std::unique_ptr<Executable> executable;
  };

  std::function<std::size_t()> free_memory_;
  mutable std::recursive_mutex mutex_;
  std::map<const Guest*, Room> rooms_;
};

}  // namespace einloom

// Keeping two programs from writing one file.
#pragma once

#include <string>

namespace einloom {

/// Locks "PATH.lock" and not the file, since replacing a file leaves its locks behind. A killed
/// process leaves that file but not the lock, and the next writer removes it.
class WriteLock {
 public:
  /// Throws if `path` cannot be written, or another has its lock. An empty path locks nothing.
  explicit WriteLock(const std::string& path);
  WriteLock(const WriteLock&) = delete;
  WriteLock& operator=(const WriteLock&) = delete;
  ~WriteLock();

 private:
  std::string lock_;
  int descriptor_ = -1;
};

}  // namespace einloom

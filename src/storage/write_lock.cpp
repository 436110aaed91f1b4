#include "storage/write_lock.h"

#include <unistd.h>

#include "storage/atomic_file.h"

namespace einloom {

WriteLock::WriteLock(const std::string& path) {
  if (path.empty()) return;
  require_writable_file(path);
  const std::string lock = behind_links(path) + ".lock";
  descriptor_ = open_locked(lock, path);
  lock_ = behind_links(lock);  // absolute, since the working directory may change
}

WriteLock::~WriteLock() {
  if (descriptor_ < 0) return;
  // A file of that name that holds anything is the user's.
  if (lseek(descriptor_, 0, SEEK_END) == 0) unlink(lock_.c_str());
  close(descriptor_);
}

}  // namespace einloom

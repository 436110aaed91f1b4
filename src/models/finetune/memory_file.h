// A file that has a path but lies in memory, for readers that take nothing else.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <string_view>

#include "base/error.h"

namespace einloom::models {

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view contents)
      : descriptor_(memfd_create("einloom", MFD_CLOEXEC)) {
    while (descriptor_ >= 0 && !contents.empty()) {
      const ssize_t written = write(descriptor_, contents.data(), contents.size());
      if (written <= 0) break;
      contents.remove_prefix(written);
    }
    if (descriptor_ >= 0 && contents.empty()) return;
    const int error = errno;
    close(descriptor_);
    fail("cannot make a file in memory: {}", std::strerror(error));
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  std::string path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

 private:
  int descriptor_;
};

}  // namespace einloom::models

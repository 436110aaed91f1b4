// Replacing a file whole or not at all.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace einloom {

/// Writes to "PATH.partial", which `commit` renames to PATH. Without a commit, PATH stays as it
/// was. A killed process leaves the partial file, and the next writer reuses it.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write_at(std::size_t offset, std::span<const std::byte> bytes);
  /// Returns once the contents are on the disk.
  void commit();

 private:
  void lock();
  [[noreturn]] void fail_writing(int error) const;

  std::string path_;         // as the user gave it
  std::string destination_;  // behind any symbolic link
  std::string partial_;
  int descriptor_ = -1;
};

}  // namespace einloom

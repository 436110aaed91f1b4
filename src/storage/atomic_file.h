// Replacing a file whole or not at all.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace einloom {

/// `path` itself if there is no such file.
std::string behind_links(const std::string& path);

/// Throws unless `path` is a regular file or none, and it and its folder can be written.
void require_writable_file(const std::string& path);

/// Opens or creates the file `beside`, and locks it until the returned descriptor is closed. Throws
/// if another has the lock, with an error about `path`.
int open_locked(const std::string& beside, const std::string& path);

/// Does nothing if there is no file `from`.
void copy_permissions(const std::string& from, const std::string& to);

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
  std::string path_;         // as the user gave it
  std::string destination_;  // behind any symbolic link
  std::string partial_;
  int descriptor_ = -1;
};

}  // namespace einloom

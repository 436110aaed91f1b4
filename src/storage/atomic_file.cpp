#include "storage/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace einloom {
namespace {

std::string resolved(const std::string& path) {
  char real[PATH_MAX];
  return realpath(path.c_str(), real) != nullptr ? real : path;
}

/// Makes a rename last through a power cut. Not every file system can, and the file is whole
/// either way, so a failure is no error.
void sync_folder_of(const std::string& path) {
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

AtomicFile::AtomicFile(std::string path)
    : path_(std::move(path)), destination_(resolved(path_)), partial_(destination_ + ".partial") {
  if (path_.empty()) fail("a file cannot be written without a name");
  struct stat old{};
  const bool replaces = stat(destination_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    fail("{}: cannot be written: it is {}", path_,
         S_ISDIR(old.st_mode) ? "a directory" : "not a regular file");
  }
  if (replaces && access(destination_.c_str(), W_OK) != 0) fail_writing(errno);
  descriptor_ = open(partial_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) fail_writing(errno);
  try {
    lock();
    if (ftruncate(descriptor_, 0) != 0) fail_writing(errno);
  } catch (...) {
    close(descriptor_);
    throw;
  }
  if (replaces) fchmod(descriptor_, old.st_mode & 0777);
}

void AtomicFile::lock() {
  const bool taken = flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  // Another writer may also have renamed the file between our open and our lock.
  struct stat opened{}, named{};
  if (taken || fstat(descriptor_, &opened) != 0 || stat(partial_.c_str(), &named) != 0 ||
      opened.st_ino != named.st_ino) {
    fail("{}: cannot be written: another program is writing it", path_);
  }
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  unlink(partial_.c_str());
  close(descriptor_);
}

void AtomicFile::write_at(std::size_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_writing(errno);
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || rename(partial_.c_str(), destination_.c_str()) != 0) {
    fail_writing(errno);
  }
  close(std::exchange(descriptor_, -1));
  sync_folder_of(destination_);
}

void AtomicFile::fail_writing(int error) const {
  fail("{}: cannot be written: {}", path_, std::strerror(error));
}

}  // namespace einloom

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

[[noreturn]] void fail_writing(const std::string& path, int error) {
  fail("{}: cannot be written: {}", path, std::strerror(error));
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1) + "."; }

/// Makes a rename last through a power cut. Not every file system can, and the file is whole
/// either way, so a failure is no error.
void sync_folder_of(const std::string& path) {
  const int descriptor = open(folder_of(path).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

std::string behind_links(const std::string& path) {
  char real[PATH_MAX];
  return realpath(path.c_str(), real) != nullptr ? real : path;
}

void require_writable_file(const std::string& path) {
  if (path.empty()) fail("a file cannot be written without a name");
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    fail("{}: cannot be written: it is {}", path,
         S_ISDIR(old.st_mode) ? "a directory" : "not a regular file");
  }
  if ((exists && access(path.c_str(), W_OK) != 0) ||
      access(folder_of(behind_links(path)).c_str(), W_OK) != 0) {
    fail_writing(path, errno);
  }
}

int open_locked(const std::string& beside, const std::string& path) {
  const int descriptor = open(beside.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor < 0) fail_writing(path, errno);
  const bool taken = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  // Another writer may also have renamed or removed the file between our open and our lock.
  struct stat opened{}, named{};
  if (taken || fstat(descriptor, &opened) != 0 || stat(beside.c_str(), &named) != 0 ||
      opened.st_ino != named.st_ino) {
    close(descriptor);
    fail("{}: cannot be written: another program is writing it", path);
  }
  return descriptor;
}

void copy_permissions(const std::string& from, const std::string& to) {
  if (struct stat old{}; stat(from.c_str(), &old) == 0) chmod(to.c_str(), old.st_mode & 0777);
}

AtomicFile::AtomicFile(std::string path)
    : path_(std::move(path)),
      destination_(behind_links(path_)),
      partial_(destination_ + ".partial") {
  require_writable_file(path_);
  descriptor_ = open_locked(partial_, path_);
  if (ftruncate(descriptor_, 0) != 0) {
    const int error = errno;
    close(descriptor_);
    fail_writing(path_, error);
  }
  copy_permissions(destination_, partial_);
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
    if (written < 0) fail_writing(path_, errno);
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || rename(partial_.c_str(), destination_.c_str()) != 0) {
    fail_writing(path_, errno);
  }
  close(std::exchange(descriptor_, -1));
  sync_folder_of(destination_);
}

}  // namespace einloom

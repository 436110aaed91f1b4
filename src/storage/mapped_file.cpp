#include "storage/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"

namespace einloom {

MappedFile::MappedFile(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0)
    fail("{}: cannot be opened: {}", path, std::strerror(errno));
  if (!S_ISREG(status.st_mode)) {
    fail("{}: cannot be read: it is {}", path,
         S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  }
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail("{}: cannot be opened: {}", path, std::strerror(errno));
  size_ = lseek(descriptor, 0, SEEK_END);  // of the file that was opened, should it be replaced
  if (size_ > 0) start_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int error = errno;
  close(descriptor);
  if (start_ == MAP_FAILED) fail("{}: cannot be read: {}", path, std::strerror(error));
}

MappedFile::~MappedFile() {
  if (start_ != nullptr) munmap(start_, size_);
}

bool may_exist(const std::string& path) {
  return access(path.c_str(), F_OK) == 0 || errno != ENOENT;
}

}  // namespace einloom

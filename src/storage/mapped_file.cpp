#include "storage/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"

namespace einloom {

MappedFile::MappedFile(const std::string& path, Mode mode) {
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
  const int protection = mode == Mode::read_only ? PROT_READ : PROT_READ | PROT_WRITE;
  if (size_ > 0)
    start_ = mmap(nullptr, size_, protection, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
  const int error = errno;
  close(descriptor);
  if (start_ == MAP_FAILED) fail("{}: cannot be read: {}", path, std::strerror(error));
}

MappedFile::~MappedFile() {
  if (start_ != nullptr) munmap(start_, size_);
}

void MappedFile::detach(std::span<const std::byte> part) const {
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t offset = part.data() - bytes().data();
  std::byte* first = static_cast<std::byte*>(start_) + offset / page * page;
  const std::size_t size = offset % page + part.size();
  void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) fail("out of memory: a copy of a mapped tensor needs {} MiB", size >> 20);
  std::memcpy(copy, first, (size + page - 1) / page * page);
  if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, first) != MAP_FAILED) return;
  const int error = errno;
  munmap(copy, size);
  fail("a mapped tensor cannot be replaced by its copy: {}", std::strerror(error));
}

bool may_exist(const std::string& path) {
  return access(path.c_str(), F_OK) == 0 || errno != ENOENT;
}

}  // namespace einloom

#include "storage/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <thread>

#include "base/error.h"

namespace einloom {
namespace {

/// Files get their times from a clock that ticks every few milliseconds, so a second write within
/// one tick would go unseen.
void wait_for_tick_after(const std::timespec& modified) {
  using namespace std::chrono;
  std::timespec now{}, tick{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  clock_getres(CLOCK_REALTIME_COARSE, &tick);
  if (now.tv_sec == modified.tv_sec && now.tv_nsec == modified.tv_nsec)
    std::this_thread::sleep_for(2 * nanoseconds(tick.tv_nsec));
}

}  // namespace

MappedFile::MappedFile(const std::string& path, Mode mode) : path_(path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0)
    fail("{}: cannot be opened: {}", path, std::strerror(errno));
  if (!S_ISREG(status.st_mode)) {
    fail("{}: cannot be read: it is {}", path,
         S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  }
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) fail("{}: cannot be opened: {}", path, std::strerror(errno));
  fstat(descriptor_, &status);  // of the file that was opened, should it be replaced
  size_ = status.st_size;
  modified_ = status.st_mtim;
  if (mode == Mode::private_copy) wait_for_tick_after(modified_);
  const int protection = mode == Mode::read_only ? PROT_READ : PROT_READ | PROT_WRITE;
  if (size_ > 0)
    start_ = mmap(nullptr, size_, protection, MAP_PRIVATE | MAP_NORESERVE, descriptor_, 0);
  if (start_ != MAP_FAILED) return;
  const int error = errno;
  close(descriptor_);
  fail("{}: cannot be read: {}", path, std::strerror(error));
}

MappedFile::~MappedFile() {
  if (start_ != nullptr) munmap(start_, size_);
  close(descriptor_);
}

bool MappedFile::has_changed() const {
  struct stat now{};
  return fstat(descriptor_, &now) != 0 || static_cast<std::size_t>(now.st_size) != size_ ||
         now.st_mtim.tv_sec != modified_.tv_sec || now.st_mtim.tv_nsec != modified_.tv_nsec;
}

void MappedFile::require_unchanged() const {
  if (has_changed()) fail("{}: it was overwritten while its contents were in use", path_);
}

void MappedFile::release(std::span<const std::byte> part) const {
  madvise(static_cast<std::byte*>(start_) + (part.data() - bytes().data()), part.size(),
          MADV_DONTNEED);
}

void MappedFile::detach(std::span<const std::byte> part) const {
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t offset = part.data() - bytes().data();
  // Reading past the end of a file that has shrunk would end the process.
  if (lseek(descriptor_, 0, SEEK_END) < static_cast<off_t>(offset + part.size()))
    require_unchanged();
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

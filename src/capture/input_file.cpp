#include "capture/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"

namespace einloom::capture {

InputFile::InputFile(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail("{}", std::strerror(errno));
  if (!S_ISREG(status.st_mode))
    fail("it is {}", S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) fail("{}", std::strerror(errno));
  size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

std::vector<std::byte> InputFile::read(std::int64_t offset, std::int64_t bytes) const {
  std::vector<std::byte> contents(bytes);
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, contents.data() + done, bytes - done, offset + done);
    if (count <= 0) fail("{}", count == 0 ? "it is truncated" : std::strerror(errno));
    done += count;
  }
  return contents;
}

}  // namespace einloom::capture

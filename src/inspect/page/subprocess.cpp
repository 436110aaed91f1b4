#include "inspect/page/subprocess.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/process.h"

namespace einloom::inspect::page {
namespace {

/// A file without a name. Unlike a pipe, it cannot fill up while nobody reads.
class Stream {
 public:
  explicit Stream(const std::string& text = "") : file_(std::tmpfile(), std::fclose) {
    if (!file_ || pwrite(descriptor(), text.data(), text.size(), 0) != std::ssize(text))
      fail("a temporary file cannot be written: {}", std::strerror(errno));
  }

  int descriptor() const { return fileno(file_.get()); }

  std::string text() const {
    std::string text(lseek(descriptor(), 0, SEEK_END), '\0');
    if (pread(descriptor(), text.data(), text.size(), 0) != std::ssize(text))
      fail("a temporary file cannot be read: {}", std::strerror(errno));
    return text;
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace

std::string run_program(const std::vector<std::string>& command, const std::string& input) {
  const std::array<Stream, 3> streams = {Stream(input), Stream(), Stream()};
  const auto [child, error] = spawn(
      command,
      {.streams = {streams[0].descriptor(), streams[1].descriptor(), streams[2].descriptor()}});
  if (error != 0) fail("{} cannot be run: {}", command[0], std::strerror(error));

  int status = 0;
  waitpid(child, &status, 0);
  if (status != 0) fail("{} failed: {}", command[0], streams[STDERR_FILENO].text());
  return streams[STDOUT_FILENO].text();
}

}  // namespace einloom::inspect::page

#include "models/finetune/python_process.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/module.h"
#include "base/process.h"

namespace einloom::models {
namespace {

/// The wheel's launcher names the folders in which pip has put the scripts' dependencies.
constexpr const char* path_prelude =
    "import os, sys\n"
    "sys.path[:0] = filter(None, os.environ.get('EINLOOM_PYTHON_PATH', '').split(':'))\n";

std::string python() {
  const char* chosen = std::getenv("EINLOOM_PYTHON");
  return chosen != nullptr ? chosen : dependency_path("bin/python3", EINLOOM_PYTHON);
}

std::optional<std::string> read_line(std::FILE* stream) {
  std::string line;
  for (int c = 0; (c = getc_unlocked(stream)) != EOF; line += static_cast<char>(c)) {
    if (c == '\n') return line;
  }
  return std::nullopt;
}

}  // namespace

PythonProcess::PythonProcess(const char* source, std::string needs) : needs_(std::move(needs)) {
  if (!errors_) fail("cannot open a temporary file: {}", std::strerror(errno));
  // Unlike a pipe, a socket can be written to without a signal when the script has ended.
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    fail("cannot create a socket: {}", std::strerror(errno));
  socket_.reset(fdopen(ends[0], "r"));
  // With -I, no module comes from the current folder.
  const auto [process, error] = spawn({python(), "-I", "-c", std::string(path_prelude) + source},
                                      {.streams = {ends[1], ends[1], fileno(errors_.get())}});
  process_ = process;
  close(ends[1]);
  if (error != 0) fail_to_start(std::strerror(error));
}

PythonProcess::~PythonProcess() {
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
}

void PythonProcess::send_line(std::string line) {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = send(fileno(socket_.get()), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) rest.remove_prefix(sent);
  }
}

std::optional<std::string> PythonProcess::next_line() { return read_line(socket_.get()); }

PythonProcess::Ending PythonProcess::wait() {
  Ending ending{.last_words = "Python ended without a word"};
  waitpid(std::exchange(process_, 0), &ending.status, 0);
  std::fseek(errors_.get(), 0, SEEK_SET);
  while (const std::optional<std::string> line = read_line(errors_.get()))
    ending.last_words = *line;
  if (ending.last_words.starts_with("ModuleNotFoundError")) fail_to_start(ending.last_words);
  return ending;
}

void PythonProcess::fail_to_start(std::string_view cause) const {
  fail("{}, but {}: {}. Name another Python in EINLOOM_PYTHON", needs_, python(), cause);
}

}  // namespace einloom::models

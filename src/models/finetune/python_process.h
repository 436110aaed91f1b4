// A Python script in a process of its own, which reads and writes lines.
#pragma once

#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>

namespace einloom::models {

/// The script ends with this object. CMake turns each NAME.py of this folder into NAME.inc, which
/// holds its source as a string.
class PythonProcess {
 public:
  /// `needs` starts the error for a missing Python or module, as "chats need Python with Jinja2".
  PythonProcess(const char* source, std::string needs);
  PythonProcess(const PythonProcess&) = delete;
  PythonProcess& operator=(const PythonProcess&) = delete;
  ~PythonProcess();

  /// If the script has ended, the next line is missing.
  void send_line(std::string line);
  std::optional<std::string> next_line();

  struct Ending {
    int status = 0;          // as `waitpid` gives it
    std::string last_words;  // the last line of its standard error
  };
  /// Once its output has ended.
  Ending wait();

 private:
  using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  [[noreturn]] void fail_to_start(std::string_view cause) const;

  std::string needs_;
  Stream errors_{std::tmpfile(), &std::fclose};
  Stream socket_{nullptr, &std::fclose};
  pid_t process_ = 0;
};

}  // namespace einloom::models

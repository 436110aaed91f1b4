// What the two programs behind the `einloom` command share.
#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "verbs.h"

namespace einloom::tools {

inline int failure_status(const CLI::App& app) {
  const CLI::App* diff = app.get_subcommand_no_throw("diff");
  return diff != nullptr && diff->count("--bisect") > 0 ? skip_commit : bad_input;
}

/// Unlike fmt's functions, this does not throw if standard error is gone.
inline void complain(const char* cause) { std::fprintf(stderr, "einloom: %s\n", cause); }

/// Or the first files to be opened would take their numbers, and get what is printed.
inline void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // Results that go nowhere are an error, and progress is not.
    const int access = stream == STDERR_FILENO ? O_WRONLY : O_RDONLY;
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", access | O_CLOEXEC);
  }
}

inline int parse_and_run(CLI::App& app, const std::vector<const char*>& arguments) {
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
    return 0;
  } catch (const CLI::RuntimeError& status) {  // a verb's way to end with another status than 0
    return status.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : failure_status(app);
  } catch (const std::bad_alloc&) {
    complain("out of memory");
  } catch (const std::exception& error) {
    complain(error.what());
  }
  return failure_status(app);
}

/// Runs the verb that `arguments` name, and returns the exit status.
inline int run_verb(CLI::App& app, const std::vector<const char*>& arguments) {
  occupy_closed_streams();
  // One line and a hint, since a verb's whole help would push the cause off the screen.
  app.failure_message([](const CLI::App* parsed, const CLI::Error& error) {
    const std::vector<CLI::App*> verbs = parsed->get_subcommands();
    if (verbs.empty()) return fmt::format("einloom: {}\n\n{}", error.what(), parsed->help());
    return fmt::format("einloom: {}\n`einloom {} --help` lists the options.\n", error.what(),
                       verbs[0]->get_name());
  });
  const int status = parse_and_run(app, arguments);
  // Only this last write still has its cause.
  const std::string cause = std::fflush(stdout) != 0 ? std::strerror(errno) : "a write failed";
  if (std::ferror(stdout) == 0) return status;
  complain(("standard output is incomplete: " + cause).c_str());
  return failure_status(app);
}

}  // namespace einloom::tools

// What the two programs behind the `einloom` command share.
#pragma once

#include <fmt/format.h>

#include "verbs.h"

namespace einloom::tools {

inline int failure_status(const CLI::App& app) {
  const CLI::App* diff = app.get_subcommand_no_throw("diff");
  return diff != nullptr && diff->count("--bisect") > 0 ? skip_commit : bad_input;
}

/// Runs the verb that `arguments` name, and returns the exit status.
inline int run_verb(CLI::App& app, const std::vector<const char*>& arguments) {
  app.failure_message(CLI::FailureMessage::help);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
    return 0;
  } catch (const CLI::RuntimeError& status) {  // a verb's way to end with another status than 0
    return status.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : failure_status(app);
  } catch (const std::bad_alloc&) {
    fmt::println(stderr, "einloom: out of memory");
  } catch (const std::exception& error) {
    fmt::println(stderr, "einloom: {}", error.what());
  }
  return failure_status(app);
}

}  // namespace einloom::tools

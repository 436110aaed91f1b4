#include <einloom/error.h>
#include <fmt/format.h>

#include "verbs.h"

int main(int argc, char** argv) {
  using namespace einloom::tools;
  CLI::App app("Write, train and debug models on ggml.", "einloom");
  app.set_version_flag("--version", "einloom " EINLOOM_VERSION);
  app.require_subcommand(1);
  app.failure_message(CLI::FailureMessage::help);
  add_devices(app);
  add_explain(app);
  std::vector<const char*> arguments(argv, argv + argc);
  add_record(app, arguments);
  add_info(app);
  add_export(app);
  add_check(app);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::RuntimeError& status) {  // a verb's way to end with another status than 0
    return status.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : bad_input;
  } catch (const einloom::Error& error) {
    fmt::println(stderr, "einloom: {}", error.what());
    return bad_input;
  }
}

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
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : bad_input;
  } catch (const einloom::Error& error) {
    fmt::println(stderr, "einloom: {}", error.what());
    return bad_input;
  }
}

// `einloom-verbs`, to which `einloom` hands its arguments.
#include "command.h"

int main(int argc, char** argv) {
  using namespace einloom::tools;
  CLI::App app("Write, train and debug models on ggml.", "einloom");
  app.set_version_flag("--version", "einloom " EINLOOM_VERSION);
  app.require_subcommand(1);
  add_devices(app);
  add_explain(app);
  add_finetune(app);
  std::vector<const char*> arguments(argv, argv + argc);
  add_record(app, arguments);
  add_info(app);
  add_export(app);
  add_check(app);
  add_reduce(app);
  add_headroom(app);
  add_view(app);
  add_diff(app);
  return run_verb(app, arguments);
}

// `einloom-verbs`, to which `einloom` hands its arguments.
#include <ggml.h>

#include "command.h"
#include "ggml_ops/linked.h"

namespace {

std::string version_text() {
  return fmt::format("einloom {}\nggml {} (commit {})\noptional parts: {}", EINLOOM_VERSION,
                     ggml_version(), ggml_commit(), EINLOOM_OPTIONAL_PARTS);
}

}  // namespace

int main(int argc, char** argv) {
  using namespace einloom::tools;
  CLI::App app("Write, train and debug models on ggml.", "einloom");
  app.set_version_flag("--version", version_text,
                       "Print the versions, and the parts of this build");
  app.footer("`einloom SUBCOMMAND --help` lists its options and exit statuses.");
  app.require_subcommand(1);
  // After --version and --help, and before any verb.
  app.parse_complete_callback(einloom::ggml_ops::require_matching_ggml);
  add_devices(app);
  add_explain(app);
  add_finetune(app);
  add_merge(app);
  add_convert(app);
  std::vector<const char*> arguments(argv, argv + argc);
  add_record(app, arguments);
  add_info(app);
  add_export(app);
  add_check(app);
  add_reduce(app);
  add_headroom(app);
  add_view(app);
  add_diff(app);
  add_profile(app);
  add_replay_server(app);
  add_capture_server(app);
  return run_verb(app, arguments);
}

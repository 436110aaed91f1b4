// `einloom`. It runs `record` itself, so that a recorded program does not wait for ggml and oneDNN
// to load, and hands every other verb to a program that links them.
#include <unistd.h>

#include <cstring>

#include "../command.h"
#include "base/module.h"

int main(int argc, char** argv) {
  using namespace einloom::tools;
  if (argc > 1 && std::string_view(argv[1]) == "record") {
    CLI::App app("", "einloom");
    std::vector<const char*> arguments(argv, argv + argc);
    add_record(app, arguments);
    return run_verb(app, arguments);
  }
  const std::string verbs = einloom::installed_path("libexec/einloom-verbs");
  execv(verbs.c_str(), argv);
  fmt::println(stderr, "einloom: {} cannot be run: {}", verbs, std::strerror(errno));
  return bad_input;
}

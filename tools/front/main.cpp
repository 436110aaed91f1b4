// `einloom`. It runs `record` itself, so that a recorded program does not wait for ggml and oneDNN
// to load, and hands every other verb to a program that links them. As it has no ggml, it is also
// the process that replays on the user's.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "../command.h"
#include "base/module.h"
#include "inspect/replay/libraries.h"
#include "inspect/replay/server.h"

namespace {

int serve_replays_on(const char* folder, const char* device) {
  try {
    const std::vector<std::string> libraries = einloom::inspect::ggml_libraries(folder);
    for (const std::string& library : libraries)
      einloom::inspect::load_library(library, RTLD_NOW | RTLD_GLOBAL);
    const auto serve = reinterpret_cast<decltype(&einloom_serve_replays)>(
        einloom::find_in_module("libeinloom-replay.so", "einloom_serve_replays"));
    serve(device, std::filesystem::path(libraries[0]).parent_path().c_str());
    return 0;
  } catch (const std::exception& error) {
    einloom::tools::complain(error.what());
    return einloom::tools::bad_input;
  }
}

}  // namespace

int main(int argc, char** argv) {
  using namespace einloom::tools;
  if (argc > 1 && std::string_view(argv[1]) == "record") {
    CLI::App app("", "einloom");
    std::vector<const char*> arguments(argv, argv + argc);
    add_record(app, arguments);
    return run_verb(app, arguments);
  }
  if (argc == 4 && std::string_view(argv[1]) == other_replay_verb)
    return serve_replays_on(argv[2], argv[3]);
  const std::string verbs = einloom::installed_path("libexec/einloom-verbs");
  execv(verbs.c_str(), argv);
  fmt::println(stderr, "einloom: {} cannot be run: {}", verbs, std::strerror(errno));
  return bad_input;
}

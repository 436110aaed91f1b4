#include "ggml_option.h"

#include "base/module.h"
#include "ggml_ops/linked.h"
#include "inspect/referee/types.h"
#include "inspect/replay/libraries.h"
#include "inspect/replay/server.h"

namespace einloom::tools {
namespace {

constexpr const char* own_replay_verb = "serve-replays";

}  // namespace

void choose_ggml(inspect::CheckOptions& options, const std::string& ggml) {
  options.ggml = ggml;
  options.replay_server = {"/proc/self/exe", own_replay_verb, "--"};
  if (ggml.empty() || ggml == "own") return;
  inspect::borrow_types(inspect::ggml_libraries(ggml)[0]);
  options.replay_server = {installed_path("bin/einloom"), other_replay_verb, ggml};
}

void add_ggml_option(CLI::App& verb, inspect::CheckOptions& options) {
  choose_ggml(options, "");
  verb.add_option_function<std::string>(
          "--ggml", [&](const std::string& ggml) { choose_ggml(options, ggml); },
          "Replay and decode with the ggml libraries in this folder; `own` is einloom's")
      ->type_name("DIR");
}

void add_ggml_option(CLI::App& verb) {
  const auto choose = [](const std::string& ggml) {
    inspect::CheckOptions unused;
    choose_ggml(unused, ggml);
  };
  verb.add_option_function<std::string>("--ggml", choose,
                                        "Decode newer types with the ggml libraries in this folder")
      ->type_name("DIR");
}

void add_replay_server(CLI::App& app) {
  const auto device = std::make_shared<std::string>();
  CLI::App* server = app.add_subcommand(own_replay_verb)->group("");
  server->add_option("DEVICE", *device)->required();
  server->callback([device] {
    const std::string folder = ggml_ops::linked_folder();
    einloom_serve_replays(device->c_str(), folder.c_str());
  });
}

}  // namespace einloom::tools

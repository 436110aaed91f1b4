// einloom profile FILE [--device D] [--ggml DIR]... [--graphs RANGE] [--json]
#include "inspect/profile/profile.h"

#include <fmt/format.h>

#include "base/error.h"
#include "ggml_option.h"
#include "model_option.h"
#include "print_json.h"
#include "selection_option.h"

namespace einloom::tools {
namespace {

struct ProfileArguments {
  std::string path;
  inspect::CheckOptions common;
  std::vector<std::string> builds;
  int repeats = inspect::ProfileOptions().repeats;
  int top = 25;
  bool json = false;
};

Json kernel_json(const inspect::Kernel& kernel) {
  Json seconds = Json::array();
  for (const auto& [median, fastest, slowest] : kernel.timings)
    seconds.push_back({{"median", median}, {"fastest", fastest}, {"slowest", slowest}});
  const inspect::Finding& first = kernel.first;
  return {{"op", first.op},
          {"function", first.function},
          {"result", first.result},
          {"sources", first.sources},
          {"parameters", kernel.parameters},
          {"graph", first.graph},
          {"node", first.node},
          {"count", kernel.count},
          {"operations", kernel.operations},
          {"bytes", kernel.bytes},
          {"seconds", seconds},
          {"speed_differs", !kernel.timings.empty() && kernel.speed_differs()},
          {"bits_differ", kernel.bits_differ},
          {"reason", first.reason}};
}

Json profile_json(const inspect::Profile& profile) {
  Json kernels = Json::array(), untimed = Json::array(), groups = Json::array();
  for (const inspect::Kernel& kernel : profile.kernels) kernels.push_back(kernel_json(kernel));
  for (const inspect::Kernel& kernel : profile.untimed) untimed.push_back(kernel_json(kernel));
  for (const auto& [name, nodes, seconds] : profile.groups)
    groups.push_back({{"group", name}, {"nodes", nodes}, {"seconds", seconds}});
  return {
      {"device", profile.device},     {"builds", profile.builds}, {"kernels", kernels},
      {"untimed", untimed},           {"groups", groups},         {"left_out", profile.left_out},
      {"unchosen", profile.unchosen}, {"note", profile.note}};
}

void run(ProfileArguments arguments) {
  if (arguments.builds.size() > 2) fail("--ggml: a profile compares at most two builds");
  if (arguments.builds.empty()) arguments.builds.emplace_back();
  inspect::ProfileOptions options{.repeats = arguments.repeats};
  for (const std::string& build : arguments.builds)
    choose_ggml(options.builds.emplace_back(arguments.common), build);
  const inspect::Profile profile = inspect::profile(arguments.path, options);
  if (arguments.json) {
    print_json(profile_json(profile));
  } else {
    fmt::print("{}", to_text(profile, arguments.top));
  }
  if (!profile.untimed.empty()) throw CLI::RuntimeError(3);
}

}  // namespace

void add_profile(CLI::App& app) {
  const auto arguments = std::make_shared<ProfileArguments>();
  CLI::App* verb =
      app.add_subcommand("profile", "Time a capture's ops, or compare two ggml builds");
  verb->add_option("FILE", arguments->path, "The capture")->required();
  add_model_option(*verb);
  verb->add_option("--device", arguments->common.device,
                   "The device to time the ops on [ggml:CPU]");
  verb->add_option(
          "--ggml", arguments->builds,
          "A folder of ggml libraries, or `own` for einloom's. Give it twice to compare two builds")
      ->allow_extra_args(false)
      ->type_name("DIR");
  verb->add_option("--graphs", arguments->common.graphs, graphs_help);
  add_selection_options(*verb, arguments->common.selection);
  verb->add_option("--repeats", arguments->repeats, "How many times to run each kernel")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->capture_default_str();
  verb->add_option("--top", arguments->top, "How many kernels and groups to list")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  verb->add_flag("--json", arguments->json, "Print one JSON object, with every kernel");
  add_epilogue(*verb, {.example = "run.einloom --ggml old/build/bin --ggml new/build/bin",
                       .exit_status = "0 done, 2 bad usage or input, 3 some ops could not be timed",
                       .page = "profiling.md"});
  verb->callback([arguments] { run(*arguments); });
}

}  // namespace einloom::tools

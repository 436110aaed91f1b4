// einloom devices
#include <einloom/device.h>
#include <fmt/format.h>

#include "print_json.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

void list_devices(bool as_json) {
  Json devices = Json::array();
  for (const std::string& name : Device::names()) {
    const Device device = Device::open(name);
    if (as_json) {
      devices.push_back(
          {{"name", name}, {"description", device.description()}, {"memory", device.memory()}});
    } else {
      fmt::println("{:<14} {:>6.1f} GiB  {}", name,
                   static_cast<double>(device.memory()) / (1 << 30), device.description());
    }
  }
  Json missing = Json::array();
  for (const char* name : {"cpu", "cuda"}) {
    const std::string reason = Device::why_missing(name);
    if (reason.empty()) continue;
    missing.push_back({{"name", name}, {"reason", reason}});
    if (!as_json) fmt::println("{:<14} {:>10}  {}", name, "missing", reason);
  }
  if (as_json) print_json({{"devices", devices}, {"missing", missing}});
}

}  // namespace

void add_devices(CLI::App& app) {
  CLI::App* verb = app.add_subcommand("devices", "List the devices, with their memory");
  const CLI::Option* json = verb->add_flag("--json", "Print one JSON object, with memory in bytes");
  add_epilogue(*verb, {.example = "--json", .page = "installing.md"});
  verb->callback([json] { list_devices(json->as<bool>()); });
}

}  // namespace einloom::tools

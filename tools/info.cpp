// einloom info FILE
#include <fmt/ranges.h>

#include <map>
#include <utility>

#include "capture/printable.h"
#include "capture/reader.h"
#include "model_option.h"
#include "node_output.h"
#include "print_json.h"
#include "selection_option.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

using capture::GraphRecord;
using capture::NodeRecord;
using capture::NodeState;

constexpr std::array outcome_names = {"completed", "failed", "crashed", "cut off"};

struct InfoOptions {
  std::string path;
  std::string graphs;
  bool nodes = false;
  bool json = false;
};

Json describe_graph(const GraphRecord& graph, bool with_nodes) {
  std::map<std::string, int> devices;
  Json groups = Json::object();
  Json stopped_in;
  Json notes = Json::array();
  Json nodes = Json::array();
  Json libraries = Json::array();
  for (const auto& [name, build_id] : graph.libraries)
    libraries.push_back({{"name", name}, {"build_id", build_id}});
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const NodeRecord& node = graph.nodes[index];
    ++devices[node.device];
    const std::string group = group_text(graph.tensors[node.tensor]);
    if (!group.empty()) groups[group] = groups.value(group, 0) + 1;
    if (node.state == NodeState::started) stopped_in = describe_node(graph, index);
    if (!node.note.empty()) notes.push_back(fmt::format("Node {}: {}", index, node.note));
    if (with_nodes) nodes.push_back(describe_node(graph, index));
  }
  const auto type_at = [&](const NodeRecord& node) {
    return type_text(graph.tensors[node.tensor]);
  };
  Json result = {{"graph", graph.number},
                 {"nodes", graph.nodes.size()},
                 {"first", graph.nodes.empty() ? "" : type_at(graph.nodes.front())},
                 {"last", graph.nodes.empty() ? "" : type_at(graph.nodes.back())},
                 {"entry", graph.entry},
                 {"threads", graph.threads},
                 {"ggml_version", graph.ggml_version},
                 {"ggml_commit", graph.ggml_commit},
                 {"libraries", libraries},
                 {"devices", devices},
                 {"groups", groups},
                 {"outcome", outcome_names[static_cast<int>(graph.outcome)]},
                 {"stopped_in", stopped_in},
                 {"notes", notes}};
  if (with_nodes) result["node_list"] = nodes;
  return result;
}

Json describe(const InfoOptions& options) {
  const capture::Reader reader(options.path);
  const capture::RunRecord& run = reader.run();
  Json models = Json::array();
  for (const auto& [name, size, checksum] : run.model_files)
    models.push_back({{"name", name}, {"bytes", size}, {"xxh128", checksum}});
  Json graphs = Json::array();
  for (const std::int64_t number : choose_graphs(reader, "--graphs", options.graphs))
    graphs.push_back(describe_graph(reader.graph(number), options.nodes));
  return {{"writer", run.writer}, {"command", run.command},
          {"ending", run.ending}, {"graphs_seen", run.graphs_seen},
          {"notes", run.notes},   {"model_files", models},
          {"graphs", graphs}};
}

std::string text(const Json& value) {
  return value.is_string() ? capture::printable(value.get<std::string>()) : value.dump();
}

void print_field(std::string_view name, const std::vector<std::string>& values,
                 std::string_view separator = ", ") {
  if (values.empty() || values == std::vector<std::string>{""}) return;
  fmt::println("{:<9} {}", name, fmt::join(values, separator));
}

void add_once(std::vector<std::string>& values, const std::string& value) {
  if (std::ranges::find(values, value) == values.end()) values.push_back(value);
}

void print_summary(const Json& info) {
  std::vector<std::string> command, versions, libraries, groups;
  for (const Json& word : info["command"]) command.push_back(text(word));
  for (const Json& graph : info["graphs"]) {
    const std::string version = text(graph["ggml_version"]), commit = text(graph["ggml_commit"]);
    add_once(versions, version.empty() ? "unknown" : fmt::format("{} ({})", version, commit));
    for (const Json& library : graph["libraries"])
      add_once(libraries, fmt::format("{} ({})", text(library["name"]), text(library["build_id"])));
    for (const auto& group : graph["groups"].items()) add_once(groups, text(group.key()));
  }
  constexpr std::size_t groups_shown = 12;
  if (groups.size() > groups_shown) {
    groups[groups_shown - 1] = fmt::format("and {} more", groups.size() - groups_shown + 1);
    groups.resize(groups_shown);
  }
  print_field("writer", {text(info["writer"])});
  print_field("program", command, " ");
  print_field("ending", {text(info["ending"])});
  print_field("ggml", versions);
  for (const std::string& library : libraries) print_field("library", {library});
  for (const Json& file : info["model_files"]) {
    const capture::ModelFile model{text(file["name"]), file["bytes"], text(file["xxh128"])};
    print_field("model", {to_text(model)});
  }
  print_field("groups", groups);
  for (const Json& note : info["notes"]) print_field("note", {text(note)});
}

std::string node_line(const Json& node) {
  std::string line = fmt::format("{:>5}  {:<14} {:<20} {:<7} {:<28} {:<10} {}", text(node["node"]),
                                 text(node["op"]), text(node["type"]), text(node["device"]),
                                 text(node["name"]), text(node["group"]), text(node["site"]));
  if (node["state"] != "finished") line += " (" + text(node["state"]) + ")";
  line.erase(line.find_last_not_of(' ') + 1);
  for (const char* gap = "  "; const auto& parameter : node["parameters"].items())
    line +=
        fmt::format("{}{}={}", std::exchange(gap, " "), parameter.key(), text(parameter.value()));
  return line;
}

void print_graphs(const Json& graphs) {
  constexpr auto row = "{:>5}  {:>5}  {:<18} {:<18} {:>7}  {:<9}  {}";
  fmt::println("");
  fmt::println(row, "graph", "nodes", "first node", "last node", "threads", "outcome", "devices");
  for (const Json& graph : graphs) {
    std::vector<std::string> devices;
    for (const auto& device : graph["devices"].items())
      devices.push_back(text(device.key()) + " " + text(device.value()));
    fmt::println(row, text(graph["graph"]), text(graph["nodes"]), text(graph["first"]),
                 text(graph["last"]), text(graph["threads"]), text(graph["outcome"]),
                 fmt::join(devices, ", "));
    if (!graph["stopped_in"].is_null())
      fmt::println("       It ended inside this node:\n{}", node_line(graph["stopped_in"]));
    for (const Json& note : graph["notes"]) fmt::println("       {}", text(note));
  }
  for (const Json& graph : graphs) {
    if (!graph.contains("node_list")) continue;
    fmt::println("\ngraph {}", text(graph["graph"]));
    for (const Json& node : graph["node_list"]) fmt::println("{}", node_line(node));
  }
}

}  // namespace

void add_info(CLI::App& app) {
  const auto options = std::make_shared<InfoOptions>();
  CLI::App* verb =
      app.add_subcommand("info", "List a capture's graphs, groups, devices and versions");
  verb->add_option("FILE", options->path, "The capture")->required();
  add_model_option(*verb);
  verb->add_option("--graphs", options->graphs, graphs_help);
  verb->add_flag("--nodes", options->nodes, "List every node too");
  verb->add_flag("--json", options->json, "Print one JSON object");
  add_epilogue(*verb, {.example = "run.einloom --graphs 0 --nodes", .page = "recording.md"});
  verb->callback([options] {
    const Json info = describe(*options);
    if (options->json) return print_json(info);
    print_summary(info);
    if (!info["graphs"].empty()) print_graphs(info["graphs"]);
  });
}

}  // namespace einloom::tools

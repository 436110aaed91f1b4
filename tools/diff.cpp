// einloom diff A B [--graphs RANGE] [--tolerance E] [--map FILE] [--bisect] [--json]
#include "inspect/diff/diff.h"

#include <fmt/format.h>

#include "ggml_option.h"
#include "model_option.h"
#include "print_json.h"
#include "selection_option.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

struct Request {
  std::string a, b;
  inspect::DiffOptions options;
  bool bisect = false;
  bool json = false;
};

Json node_json(const inspect::Finding& node) {
  return {{"graph", node.graph}, {"node", node.node},         {"op", node.op},
          {"name", node.name},   {"function", node.function}, {"site", node.site},
          {"group", node.group}, {"device", node.device},     {"result", node.result}};
}

Json pair_json(const std::optional<inspect::Pair>& pair) {
  if (!pair) return nullptr;
  Json json = {{"node", node_json(pair->node)}};
  if (const auto& activation = pair->activation) {
    json["activation"] = {
        {"name", activation->name}, {"type", activation->type}, {"layout", activation->layout}};
  } else {
    json["other"] = node_json(*pair->other);
  }
  json["error"] = pair->distance ? Json(pair->error()) : Json();
  if (const auto& distance = pair->distance) {
    json["allowed"] = pair->allowed;
    json["elements"] = distance->elements;
    json["unequal"] = distance->unequal;
    json["non_finite"] = distance->non_finite;
    json["largest_difference"] = distance->largest_difference;
    json["worst"] = {
        {"index", pair->worst_place}, {"value", distance->worst_a}, {"other", distance->worst_b}};
  }
  json["notes"] = pair->reasons;
  return json;
}

Json diff_json(const inspect::DiffReport& report) {
  Json layers = Json::array();
  for (const inspect::LayerError& row : report.layers) {
    layers.push_back({{"graph", row.graph},
                      {"layer", row.name},
                      {"nodes", {row.first_node, row.last_node}},
                      {"pairs", row.pairs},
                      {"largest", row.largest},
                      {"last", row.last}});
  }
  Json suspects = Json::array();
  for (const auto& [site, group, ops] : report.suspects) {
    suspects.push_back({{"site", site}, {"group", group}, {"ops", ops}});
  }
  const int status = report.exit_status();
  return {{"verdict", status == 0   ? "agree"
                      : status == 1 ? "differ"
                                    : "unjudged"},
          {"graphs", report.graphs},
          {"pairs", report.pairs},
          {"identical", report.identical},
          {"unpaired", report.unpaired},
          {"unjudged", report.unjudged},
          {"first_inexact", pair_json(report.first_inexact)},
          {"largest", pair_json(report.largest)},
          {"last_agreeing", pair_json(report.last_agreeing)},
          {"first_different", pair_json(report.first_different)},
          {"partial", report.is_partial},
          {"from_left_out", report.from_left_out},
          {"fusion_commands", report.fusion_commands},
          {"between", suspects},
          {"layers", layers},
          {"notes", report.notes}};
}

void compare(const Request& request) {
  const inspect::DiffReport report = inspect::diff(request.a, request.b, request.options);
  request.json ? print_json(diff_json(report)) : fmt::print("{}", to_text(report));
  const int status = report.exit_status();
  if (status != 0) throw CLI::RuntimeError(request.bisect && status > 1 ? skip_commit : status);
}

}  // namespace

void add_diff(CLI::App& app) {
  const auto request = std::make_shared<Request>();
  inspect::DiffOptions& options = request->options;
  CLI::App* verb =
      app.add_subcommand("diff", "Find where a capture differs from another, or from PyTorch");
  verb->add_option("A", request->a, "A capture")->required();
  verb->add_option("B", request->b, "Another capture, or activations in safetensors")->required();
  add_model_option(*verb);
  verb->add_option("--graphs", options.graphs, graphs_help);
  verb->add_option("--other-graphs", options.other_graphs, "B's graphs, if their numbers differ");
  verb->add_option("--tolerance", options.tolerance,
                   "The largest relative error to accept [estimated from the types]");
  verb->add_option("--map", options.map,
                   "A file that pairs activations with nodes, as lines ACTIVATION = NODE");
  verb->add_flag("--bisect", request->bisect, "Exit with 125 instead of 2 or 3, for git bisect");
  add_ggml_option(*verb);
  verb->add_flag("--json", request->json, "Print one JSON object");
  add_epilogue(*verb, {.example = "good.einloom bad.einloom",
                       .exit_status = "0 they agree, 1 they differ, 2 bad usage or input, 3 no "
                                      "difference but some could not be compared",
                       .page = "comparing.md"});
  verb->callback([request] { compare(*request); });
}

}  // namespace einloom::tools

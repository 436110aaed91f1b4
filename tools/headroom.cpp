// einloom headroom FILE [--graphs RANGE] [--margin M] [--top N] [--json]
#include "inspect/headroom/headroom.h"

#include <fmt/format.h>

#include "checking.h"
#include "ggml_option.h"
#include "model_option.h"
#include "print_json.h"
#include "selection_option.h"

namespace einloom::tools {
namespace {

using inspect::headroom::Exposure;
using inspect::headroom::Hazard;
using inspect::headroom::HeadroomReport;

constexpr std::array kind_names = {"cast", "operand", "sums", "block_sums"};

struct HeadroomArguments {
  std::string path;
  inspect::headroom::HeadroomOptions options;
  int top = 10;
  bool json = false;
};

Json place_json(const inspect::Finding& op) {
  return {{"graph", op.graph}, {"node", op.node},   {"op", op.op},          {"name", op.name},
          {"site", op.site},   {"group", op.group}, {"sources", op.sources}};
}

Json exposure_json(const HeadroomReport& report, const Exposure& exposure) {
  Json result = place_json(exposure.op);
  result["headroom"] = exposure.hazards[0].headroom();
  for (const Hazard& hazard : exposure.hazards) {
    result["hazards"].push_back({{"kind", kind_names[static_cast<int>(hazard.kind)]},
                                 {"what", hazard.what},
                                 {"peak", hazard.peak.in_order},
                                 {"bound", hazard.peak.bound},
                                 {"headroom", hazard.headroom()},
                                 {"overflows", hazard.overflows()},
                                 {"back_ends", hazard.back_ends},
                                 {"source", hazard.source < 0 ? Json() : Json(hazard.source)},
                                 {"scale", report.safe_scale(exposure, hazard)},
                                 {"remedy", report.remedy(exposure, hazard)}});
  }
  return result;
}

Json report_json(const HeadroomReport& report) {
  Json ops = Json::array();
  for (const Exposure& exposure : report.ops) ops.push_back(exposure_json(report, exposure));
  Json unmeasured;
  if (report.first_unmeasured) {
    unmeasured = place_json(*report.first_unmeasured);
    unmeasured["reason"] = report.first_unmeasured->reason;
  }
  return {{"graphs", report.graphs},
          {"margin", report.margin},
          {"overflowing", report.overflowing},
          {"at_risk", report.at_risk},
          {"unmeasured", report.unmeasured},
          {"first_unmeasured", unmeasured},
          {"ops", ops}};
}

void run(const HeadroomArguments& arguments) {
  const HeadroomReport report = measure_headroom(arguments.path, arguments.options);
  if (arguments.json) {
    print_json(report_json(report));
  } else {
    fmt::print("{}", to_text(report, arguments.top));
  }
  if (report.exit_status() != 0) throw CLI::RuntimeError(report.exit_status());
}

}  // namespace

void add_headroom(CLI::App& app) {
  const auto arguments = std::make_shared<HeadroomArguments>();
  CLI::App* verb = app.add_subcommand("headroom", "Predict which ops of a capture overflow f16");
  verb->add_option("FILE", arguments->path, "A capture of a run that works")->required();
  add_model_option(*verb);
  verb->add_option("--graphs", arguments->options.graphs, graphs_help);
  verb->add_option("--margin", arguments->options.margin,
                   "Flag ops within this factor of overflowing")
      ->capture_default_str();
  verb->add_option("--top", arguments->top, "How many ops to list")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  add_ggml_option(*verb);
  verb->add_flag("--json", arguments->json, "Print one JSON object, with every op");
  add_epilogue(*verb, {.example = "run.einloom --top 20",
                       .exit_status = "0 no op overflows, 1 one does, 2 bad usage or input, 3 none "
                                      "does but some could not be measured",
                       .page = "overflow.md"});
  verb->callback([arguments] { run(*arguments); });
}

}  // namespace einloom::tools

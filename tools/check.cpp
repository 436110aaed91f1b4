// einloom check FILE [--device D] [--graphs RANGE] [--layers LIST] [--ops LIST] [--json]
#include <fmt/format.h>
#include <unistd.h>

#include "checking.h"
#include "ggml_option.h"
#include "model_option.h"
#include "print_json.h"
#include "selection_option.h"

namespace einloom::tools {
namespace {

struct CheckArguments {
  std::string path;
  inspect::CheckOptions options;
  bool json = false;
};

Json comparison_json(const inspect::Comparison& comparison) {
  const inspect::Miss& worst = comparison.worst;
  return {{"elements", comparison.elements},
          {"wrong", comparison.wrong},
          {"unwritten", comparison.unwritten},
          {"first", comparison.first},
          {"last", comparison.last},
          {"nmse", comparison.normalized_error()},
          {"largest_magnitude", comparison.largest_expected},
          {"worst",
           {{"index", worst.place},
            {"expected", worst.expected},
            {"actual", worst.actual},
            {"allowed", worst.allowed}}}};
}

Json left_out_json(const inspect::LeftOut& left_out) {
  if (!left_out.any()) return {};
  return {{"options", left_out.options},
          {"graphs", left_out.graphs},
          {"nodes", left_out.nodes},
          {"unrecorded", left_out.unrecorded}};
}

Json report_json(const inspect::Report& report) {
  Json findings = Json::array();
  for (const inspect::Finding& finding : report.findings) findings.push_back(finding_json(finding));
  const Json first_wrong = findings.empty() ? Json() : findings[0];
  for (const inspect::Finding& finding : report.unsupported_ops)
    findings.push_back(finding_json(finding));
  Json kinds = Json::array();
  for (const auto& [first, count] : report.unchecked_kinds) {
    kinds.push_back({{"count", count}, {"first", finding_json(first)}});
  }
  return {{"graphs", report.graphs},
          {"nodes", report.nodes},
          {"checked", report.checked},
          {"unchecked", report.unchecked},
          {"wrong", report.wrong},
          {"first_wrong", first_wrong},
          {"first_nan", report.first_nan ? finding_json(*report.first_nan) : Json()},
          {"unsupported", report.unsupported},
          {"together", report.together},
          {"comparable", report.comparable},
          {"identical", report.identical},
          {"findings", findings},
          {"unchecked_kinds", kinds},
          {"left_out", left_out_json(report.left_out)},
          {"notes", report.notes},
          {"fusion_commands", report.fusion_commands},
          {"recorded_with", report.recorded_with},
          {"replayed_with", report.replayed_with.empty() ? Json() : Json(report.replayed_with)}};
}

inspect::Report checked(const CheckArguments& arguments) {
  ProgressLine line;
  inspect::CheckOptions options = arguments.options;
  options.on_progress = [&](const inspect::Progress& at) { line.show(at); };
  return inspect::check(arguments.path, options);
}

void run(const CheckArguments& arguments) {
  const inspect::Report report = checked(arguments);
  if (arguments.json) {
    print_json(report_json(report));
  } else {
    fmt::print("{}", to_text(report));
  }
  if (report.exit_status() != 0) throw CLI::RuntimeError(report.exit_status());
}

}  // namespace

ProgressLine::ProgressLine() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressLine::~ProgressLine() {
  if (on_terminal_) std::fputs("\r\033[K", stderr);
}

void ProgressLine::show(const inspect::Progress& at) {
  using namespace std::chrono_literals;
  if (Clock::now() - shown_ < (on_terminal_ ? 100ms : 5000ms)) return;
  shown_ = Clock::now();
  fmt::print(stderr, "{} graph {} of {}, node {} of {}{}", at.is_whole ? "replaying" : "checking",
             at.graph + 1, at.graphs, at.node + 1, at.nodes, on_terminal_ ? "\033[K\r" : "\n");
}

Json finding_json(const inspect::Finding& finding) {
  Json causes = Json::array();
  for (const auto& [kind, text] : finding.causes)
    causes.push_back({{"kind", kind}, {"text", text}});
  return {{"graph", finding.graph},
          {"node", finding.node},
          {"op", finding.op},
          {"function", finding.function},
          {"name", finding.name},
          {"site", finding.site},
          {"group", finding.group},
          {"device", finding.device},
          {"result", finding.result},
          {"sources", finding.sources},
          {"symptom", name_of(finding.symptom)},
          {"reason", finding.reason},
          {"run", finding.run},
          {"run_ops", finding.run_ops},
          {"worst_inputs", finding.worst_inputs},
          {"fused", finding.conditions.fused},
          {"reuses_memory", finding.conditions.reuses_memory},
          {"causes", causes},
          {"notes", finding.notes},
          {"error", finding.comparison ? comparison_json(*finding.comparison) : Json()}};
}

void add_check_options(CLI::App& verb, inspect::CheckOptions& options) {
  CLI::Option* device =
      verb.add_option("--device", options.device,
                      "Replay on this device, such as ggml:Vulkan0, and check its results");
  add_ggml_option(verb, options);
  verb.add_option("--graphs", options.graphs, graphs_help);
  verb.add_flag("--alone", options.alone, "Replay single ops only, without testing fusion")
      ->needs(device);
  verb.add_option("--time-limit", options.time_limit,
                  "Report a hang if a replay takes longer than this")
      ->check(CLI::Range(0.001, 1e6).description(""))
      ->type_name("SECONDS")
      ->capture_default_str();
  verb.add_option("--memory", options.most_mebibytes,
                  "Replay a graph in parts if it needs more memory than this")
      ->check(CLI::Range(1, 1 << 30).description(""))
      ->type_name("MIB")
      ->capture_default_str();
}

void add_check(CLI::App& app) {
  const auto arguments = std::make_shared<CheckArguments>();
  CLI::App* verb = app.add_subcommand("check", "Find the first wrong op in a capture");
  verb->add_option("FILE", arguments->path, "The capture")->required();
  add_model_option(*verb);
  add_check_options(*verb, arguments->options);
  add_selection_options(*verb, arguments->options.selection);
  verb->add_flag("--json", arguments->json, "Print one JSON object");
  add_epilogue(*verb, {.example = "run.einloom --device ggml:Vulkan0",
                       .exit_status = "0 no node is wrong, 1 one is, 2 bad usage or input, 3 none "
                                      "is wrong but some could not be checked",
                       .page = "debugging.md"});
  verb->callback([arguments] { run(*arguments); });
}

}  // namespace einloom::tools

#include "inspect/reduce/reduce.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <numeric>

#include "base/error.h"
#include "capture/printable.h"
#include "capture/writer.h"
#include "inspect/reduce/program.h"
#include "inspect/reduce/shrink.h"
#include "inspect/reduce/summary.h"
#include "inspect/replay/ending.h"
#include "inspect/runs/diagnosis.h"
#include "storage/mapped_file.h"
#include "storage/output.h"

namespace einloom::inspect {
namespace {

namespace fs = std::filesystem;
using capture::GraphRecord;
using capture::none;

/// A case with the values of all its nodes.
struct Specimen {
  Case known;
  std::vector<AuditedNode> steps;
};

constexpr OutputKind program_output{"a reproducer of `einloom reduce`", [](std::string_view file) {
                                      return file.starts_with("// Shows a fault in ggml's ");
                                    }};

constexpr OutputKind summary_output{"a summary of `einloom reduce`", [](std::string_view file) {
                                      return file.starts_with("# `") &&
                                             file.find("einloom check repro.einloom") != file.npos;
                                    }};

void require_folder(const std::string& folder, const std::string& input) {
  std::error_code error;
  if (folder.empty()) fail("the folder to write to has no name");
  fs::path existing = fs::absolute(folder);
  while (!fs::exists(existing, error) && existing.has_relative_path())
    existing = existing.parent_path();
  if (!fs::is_directory(existing, error))
    fail("{}: cannot be written: {} is no folder", folder, existing.string());
  if (fs::equivalent(fs::path(folder) / "repro.einloom", input, error)) {
    fail("{}: it would be replaced by its own reduction; choose another folder", input);
  }
  if (!fs::exists(folder, error)) {
    if (access(existing.c_str(), W_OK) == 0) return;
    fail("{}: cannot be written: {}", folder, std::strerror(errno));
  }
  require_replaceable(fs::path(folder) / "repro.cpp", program_output);
  capture::require_writable(fs::path(folder) / "repro.einloom");
  require_replaceable(fs::path(folder) / "summary.md", summary_output);
}

/// A reproducer that is known to fail is worth more than one that is not.
void protect_confirmed(const std::string& folder, const Reduction& reduction) {
  const auto has = [&](const char* name) {
    std::error_code missing;
    return fs::file_size(fs::path(folder) / name, missing) > 0 && !missing;
  };
  if (reduction.obstacle.empty() || (!has("repro.cpp") && !has("repro.einloom"))) return;
  if (has("summary.md")) {
    const MappedFile file(fs::path(folder) / "summary.md");
    if (is_unconfirmed({reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()}))
      return;
  }
  fail(
      "graph {}, node {} is wrong in the capture, but was not confirmed: {}. The reproducer in {} "
      "is kept. To write this case all the same, choose another folder",
      reduction.finding->graph, reduction.finding->node, capture::printable(reduction.obstacle),
      folder);
}

Reduction find_fault(const std::string& path, const ReduceOptions& options) {
  Reduction reduction;
  CheckOptions checking = options.check;
  checking.stops_early = !options.node;
  checking.on_verdict = [&](const Verdict& verdict) {
    const bool is_chosen = verdict.finding.node == options.node.value_or(verdict.finding.node);
    if (verdict.kind == Verdict::Kind::wrong && is_chosen && !reduction.finding)
      reduction.finding = verdict.finding;
  };
  const Report report = check(path, checking);
  reduction.exit_status = report.exit_status();
  if (report.checked > 0) reduction.fusion_commands = report.fusion_commands;
  reduction.notes = report.notes;
  if (options.node && !reduction.finding)
    fail("{}: node {} is not wrong. `einloom check` lists those that are", path, *options.node);
  return reduction;
}

void require_kernel_at_fault(const capture::Reader& reader, const GraphRecord& graph,
                             const Finding& finding) {
  const capture::NodeRecord& node = graph.nodes[finding.node];
  try {
    if (computes_nothing(graph.tensors[node.tensor]))
      throw Unfit("it is a view, which computes nothing");
    const std::string stray = find_stray_index(load_operation(reader, graph, node));
    if (!stray.empty()) throw Unfit(stray + ", which is the fault of whatever made that index");
  } catch (const Unfit& unfit) {
    fail("{}: graph {}, node {} is wrong, but cannot be reduced: {}. Choose another with --node",
         reader.path(), finding.graph, finding.node, capture::printable(unfit.what()));
  }
}

Extent extent_of(const Excerpt& excerpt) {
  Extent extent{.nodes = std::ssize(excerpt.graph.nodes)};
  for (std::size_t i = 0; i < excerpt.inputs.size(); ++i) {
    if (excerpt.inputs[i]) extent.input_bytes += span_bytes(excerpt.graph.tensors[i]);
  }
  return extent;
}

class Reducer {
 public:
  Reducer(const capture::Reader& reader, const GraphRecord& graph, const CheckOptions& options,
          Reduction& reduction)
      : reader_(reader),
        graph_(graph),
        options_(options),
        reduction_(reduction),
        finding_(*reduction.finding) {}

  Specimen run() {
    if (finding_.device == "unknown") finding_.device = "CPU";  // moshi.cpp does not say
    const auto position = std::ranges::find(finding_.run, finding_.node) - finding_.run.begin();
    const Case recorded{
        cut(reader_, graph_, finding_.run),
        finding_.conditions,
        {static_cast<int>(position), finding_.symptom, finding_.reason, finding_.comparison}};
    reduction_.before = extent_of(recorded.excerpt);
    try {
      return shrunk(recorded);
    } catch (const MissingDevice&) {
      reduction_.obstacle = fmt::format("this machine has no ggml:{}", finding_.device);
    } catch (const Unfit& unfit) {
      reduction_.obstacle = unfit.what();
      if (is_other_build_) {
        reduction_.obstacle += fmt::format(
            ". These libraries, {}, are not the recorded ones, {}, so they may lack the fault",
            reduction_.build, build_of(graph_).text());
      }
    }
    return as_recorded(recorded);
  }

 private:
  /// Throws `Unfit` if the case does not fail on this machine. A hang is not shrunk, since each try
  /// would take the whole time limit.
  Specimen shrunk(Case known) {
    Replayer device(options_.replay_server, finding_.device, options_.time_limit);
    reduction_.build = device.build().text();
    is_other_build_ = options_.device.empty() && !options_.ggml.empty() &&
                      !device.build().includes(build_of(graph_));
    reduction_.device_description = device.description();
    Examiner examiner(device, workers_);
    if (known.failure.symptom != Symptom::hang) confirm(known, examiner);
    if (known.failure.symptom == Symptom::hang) return without_results(std::move(known));

    drop_nodes(known, examiner, reader_, graph_);
    finding_.causes = find_conditions(known, examiner);
    finding_.conditions = known.conditions;
    std::ranges::copy(find_triggers(known, examiner), std::back_inserter(finding_.causes));
    shrink_tensors(known, examiner);
    if (known.failure.symptom != Symptom::values) return without_results(std::move(known));

    std::vector<AuditedNode> steps;
    const std::vector<Failure> failures =
        examiner.judge_outputs(known.excerpt, known.conditions,
                               [&](AuditedNode step) { steps.push_back(std::move(step)); });
    if (failures.empty() || failures[0].symptom != Symptom::values)
      throw Unfit("it fails only in some replays");
    known.failure = failures[0];
    return {std::move(known), std::move(steps)};
  }

  /// Recorded values were computed in the program's memory, which may be what made them wrong.
  void confirm(Case& known, Examiner& examiner) const {
    std::vector<Failure> failures = examiner.judge_outputs(known.excerpt, known.conditions);
    if (failures.empty() && options_.device.empty()) {
      known.conditions.reuses_memory = true;
      failures = examiner.judge_outputs(known.excerpt, known.conditions);
    }
    if (failures.empty())
      throw Unfit(fmt::format("it does not fail when it is replayed on ggml:{}", finding_.device));
    known.failure = failures[0];
  }

  Specimen without_results(Case known) {
    return with_results(std::move(known), [](int /*node*/) { return std::nullopt; });
  }

  Specimen as_recorded(Case known) {
    known.conditions.reuses_memory |=
        options_.device.empty() && !find_overlaps(known.excerpt).empty();
    const std::vector<int> origins = known.excerpt.origins;
    return with_results(std::move(known), [&](int node) -> std::optional<Bytes> {
      const capture::NodeRecord& recorded = graph_.nodes[origins[node]];
      if (recorded.output == capture::no_value) return std::nullopt;
      return reader_.value(recorded.output, graph_.tensors[recorded.tensor]);
    });
  }

  Specimen with_results(Case known, const std::function<std::optional<Bytes>(int)>& result) {
    Specimen specimen{.known = std::move(known)};
    const Excerpt& excerpt = specimen.known.excerpt;
    audit(excerpt,
          {.result = result,
           .devices = std::vector(excerpt.origins.size(), finding_.device),
           .builds_on_results = false},
          workers_, [&](AuditedNode step) { specimen.steps.push_back(std::move(step)); });
    return specimen;
  }

  const capture::Reader& reader_;
  const GraphRecord& graph_;
  const CheckOptions& options_;
  Reduction& reduction_;
  Finding& finding_;
  /// Whether another ggml replays the case than the one that showed the fault.
  bool is_other_build_ = false;
  Workers workers_;
};

/// What any right device gives. Off the CPU, one that narrows a value may truncate it.
Expectation expectation_of(const Specimen& specimen, const std::string& device) {
  const int node = specimen.known.failure.node;
  Expectation expected = std::ranges::find(specimen.steps, node, &AuditedNode::node)->expectation;
  const std::string& type = specimen.known.excerpt.result(node).type;
  const double last_place = is_host(device)  ? 0
                            : type == "f16"  ? 0x1p-10
                            : type == "bf16" ? 0x1p-7
                                             : 0;
  for (std::size_t i = 0; last_place > 0 && i < expected.values.size(); ++i) {
    if (expected.allowed[i] != 0 || !std::isfinite(expected.values[i])) continue;
    expected.allowed[i] =
        std::max(last_place * std::abs(expected.values[i]), type == "f16" ? 0x1p-14 : 0x1p-126);
  }
  return expected;
}

/// Returns the graph that it wrote.
GraphRecord write_capture(const std::string& path, const Specimen& specimen,
                          const std::string& device, bool is_translated) {
  const auto& [excerpt, conditions, failure] = specimen.known;
  GraphRecord graph = excerpt.graph;
  graph.number = 0;
  if (is_translated) {  // from moshi.cpp's calls to the ops of einloom's ggml
    graph.ggml_version = ggml_version();
    graph.ggml_commit = ggml_commit();
  }
  capture::Writer writer(path);
  for (std::size_t i = 0; i < graph.tensors.size(); ++i) {
    capture::TensorRecord& tensor = graph.tensors[i];
    if (excerpt.inputs[i]) tensor.initial = writer.add_value(excerpt.inputs[i]());
    if (!conditions.reuses_memory && tensor.buffer != none &&
        !graph.buffers[tensor.buffer].repacked)
      tensor.buffer = none;
  }
  for (capture::NodeRecord& node : graph.nodes) node.device = device;
  for (const AuditedNode& step : specimen.steps) {
    capture::NodeRecord& node = graph.nodes[step.node];
    for (std::size_t i = 0; i < step.inputs.size(); ++i)
      node.inputs[i] = writer.add_value(step.inputs[i]);
    node.before = writer.add_value(step.before);
    const bool ended_here = step.node == failure.node && failure.symptom != Symptom::values;
    node.output = ended_here ? capture::no_value : writer.add_value(step.output);
    if (ended_here) node.state = capture::NodeState::started;
  }
  capture::RunRecord run{.writer = capture::writer_name(), .graphs_seen = 1};
  if (failure.symptom != Symptom::values) {
    graph.outcome = capture::Outcome::crashed;
    run.ending = failure.symptom == Symptom::hang ? reduced_hang : reduced_crash;
  }
  if (specimen.steps.size() > 1)
    run.notes = {"this capture was reduced. The values between its nodes are the reference's."};
  writer.save(graph);
  writer.save(run);
  writer.shrink();
  writer.commit();
  return graph;
}

}  // namespace

Reduction reduce(const std::string& path, const ReduceOptions& options) {
  require_folder(options.folder, path);
  Reduction reduction = find_fault(path, options);
  if (!reduction.finding) return reduction;
  const capture::Reader reader(path);
  const GraphRecord graph = reader.graph(reduction.finding->graph);
  require_chosen_ggml(reader, graph, options.check);
  reduction.needs_ggml = !options.check.ggml.empty();
  require_kernel_at_fault(reader, graph, *reduction.finding);
  const Specimen specimen = Reducer(reader, graph, options.check, reduction).run();
  protect_confirmed(options.folder, reduction);
  reduction.after = extent_of(specimen.known.excerpt);
  const std::string& device = reduction.finding->device;
  const std::string program = to_program(specimen.known, expectation_of(specimen, device), device,
                                         options.check.time_limit);

  std::error_code error;
  fs::create_directories(options.folder, error);
  if (error) fail("{}: cannot be written: {}", options.folder, error.message());
  const auto add_file = [&](const char* name) {
    return reduction.files.emplace_back(fs::path(options.folder) / name);
  };
  // Held to the end, so that the three files are of one run.
  const Output program_file(add_file("repro.cpp"), program_output);
  program_file.write(program);
  const GraphRecord small = write_capture(add_file("repro.einloom"), specimen, device,
                                          reader.run().writer == "moshi.cpp");
  reduction.reduced = describe(small, specimen.known.failure.node);
  describe_failure(specimen.known, reduction.reduced);
  std::iota(reduction.reduced.run.begin(), reduction.reduced.run.end(), 0);
  Output(add_file("summary.md"), summary_output).write(to_summary(reduction, graph));
  return reduction;
}

}  // namespace einloom::inspect

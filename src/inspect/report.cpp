#include "inspect/report.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "capture/printable.h"
#include "inspect/fusion.h"
#include "inspect/referee/operation.h"

namespace einloom::inspect {
namespace {

using capture::printable;
using capture::TensorRecord;

constexpr std::size_t most_lines = 10;

/// As "[0..3 8]", without the trailing dimensions that say nothing.
std::string box_text(const Index& first, const Index& last) {
  int rank = 4;
  while (rank > 1 && last[rank - 1] == 0) --rank;
  std::vector<std::string> ranges(rank);
  for (int i = 0; i < rank; ++i) {
    ranges[i] =
        first[i] == last[i] ? fmt::to_string(first[i]) : fmt::format("{}..{}", first[i], last[i]);
  }
  return fmt::format("[{}]", fmt::join(ranges, " "));
}

void add_comparison(std::string& text, const Comparison& comparison,
                    std::span<const double> inputs) {
  const Miss& worst = comparison.worst;
  add_field(text, "where", box_text(comparison.first, comparison.last));
  add_field(
      text, "worst",
      fmt::format("{} is {:.7g}, not {:.7g}; rounding explains {:.2g}",
                  box_text(worst.place, worst.place), worst.actual, worst.expected, worst.allowed));
  add_field(text, "inputs", fmt::format("{:.7g}", fmt::join(inputs, ", ")));
  add_field(text, "error",
            fmt::format("NMSE {:.2g}; the largest magnitude is {:.4g}",
                        comparison.normalized_error(), comparison.largest_expected));
}

std::string details(const Finding& finding) {
  std::string text;
  add_field(text, "site", finding.site);
  add_field(text, "group", finding.group);
  add_field(text, "device", finding.device);
  add_field(text, "result", finding.result);
  add_field(text, "sources", fmt::to_string(fmt::join(finding.sources, ", ")));
  add_field(text, "run", run_text(finding));
  add_field(text, "problem", finding.reason);
  for (const Cause& cause : finding.causes) add_field(text, "cause", cause.text);
  if (finding.comparison && finding.comparison->wrong > 0)
    add_comparison(text, *finding.comparison, finding.worst_inputs);
  for (const std::string& note : finding.notes) add_field(text, "note", note);
  return text;
}

std::string wrong_text(const Report& report) {
  if (report.findings.empty()) return "";
  const Finding& first = report.findings.front();
  std::string text = fmt::format("First wrong op: {}\n", to_text(first));
  if (report.wrong == 1) return text;
  text += "Also wrong, each on its own inputs:\n";
  const std::size_t shown = std::min(report.findings.size(), most_lines);
  for (const Finding& finding : std::span(report.findings).subspan(1, shown - 1)) {
    text += fmt::format("  {}: {}", title(finding), printable(finding.reason));
    for (const Cause& cause : finding.causes) {
      if (cause.kind != "unwritten") text += "; " + printable(cause.text);
    }
    text += '\n';
  }
  if (report.wrong > shown) text += fmt::format("  and {} more\n", report.wrong - shown);
  return text + "\n";
}

std::string unchecked_text(const Report& report) {
  std::string unsupported;
  std::string others;
  for (const auto& [first, count] : report.unchecked_kinds) {
    const std::string more = count > 1 ? fmt::format(" and {} more", count - 1) : "";
    if (first.symptom == Symptom::unsupported) {
      unsupported += fmt::format("Unsupported op: {}{}\n{}\n", title(first), more, details(first));
    } else {
      others += fmt::format("  {}{}: {}\n", title(first), more, printable(first.reason));
    }
  }
  return others.empty() ? unsupported : fmt::format("{}Unchecked:\n{}\n", unsupported, others);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string left_out_text(const LeftOut& left_out) {
  if (!left_out.any()) return "";
  std::vector<std::string> chosen;
  if (left_out.graphs > 0) chosen.push_back(counted(left_out.graphs, "graph"));
  if (left_out.nodes > 0) chosen.push_back(counted(left_out.nodes, "node"));
  std::vector<std::string> clauses;
  if (!chosen.empty())
    clauses.push_back(fmt::format("{} left out {}", left_out.options, fmt::join(chosen, " and ")));
  if (left_out.unrecorded > 0)
    clauses.push_back("the recording left out " + counted(left_out.unrecorded, "node"));
  return fmt::format("Only a selection was judged: {}.\n", fmt::join(clauses, ", and "));
}

}  // namespace

std::string_view name_of(Symptom symptom) {
  constexpr std::string_view names[] = {"none", "values",      "crash",
                                        "hang", "stray index", "unsupported"};
  return names[static_cast<std::size_t>(symptom)];
}

std::string nodes_text(std::span<const int> nodes) {
  if (nodes.size() == 1) return fmt::format("node {}", nodes[0]);
  return fmt::format("nodes {} {} {}", nodes.front(), nodes.size() == 2 ? "and" : "to",
                     nodes.back());
}

std::string run_text(const Finding& finding) {
  constexpr std::size_t most_ops = 12;
  std::vector<std::string> ops = finding.run_ops;
  if (ops.size() > most_ops) {
    ops.erase(ops.begin() + most_ops / 2, ops.end() - most_ops / 2);
    ops[most_ops / 2] = "...";
  }
  return ops.size() < 2 ? "" : fmt::to_string(fmt::join(ops, " + "));
}

std::string title(const Finding& finding) {
  return fmt::format("graph {}, node {}: {} {:?}", finding.graph, finding.node,
                     printable(finding.function.empty() ? finding.op : finding.function),
                     finding.name);
}

void add_field(std::string& text, std::string_view label, std::string_view value) {
  if (!value.empty()) text += fmt::format("  {:<8} {}\n", label, printable(value));
}

std::string to_text(const Finding& finding) { return title(finding) + "\n" + details(finding); }

Finding describe(const capture::GraphRecord& graph, int node) {
  const capture::NodeRecord& record = graph.nodes[node];
  const TensorRecord& tensor = graph.tensors[record.tensor];
  Finding finding{.graph = graph.number,
                  .node = node,
                  .op = tensor.op,
                  .function = tensor.function,
                  .name = tensor.name,
                  .group = group_text(tensor),
                  .site = site_text(graph, tensor),
                  .device = record.device,
                  .result = type_text(tensor),
                  .run = {node}};
  if (!record.note.empty()) finding.notes.push_back(record.note);
  for (std::size_t i = 0; i < tensor.sources.size(); ++i) {
    if (tensor.sources[i] == capture::none) continue;
    const TensorRecord& source = graph.tensors[tensor.sources[i]];
    finding.sources.push_back(type_text(source) + (source.name.empty() ? "" : " " + source.name));
  }
  return finding;
}

void note_overlaps(Finding& finding, const capture::GraphRecord& graph) {
  const TensorRecord& tensor = graph.tensors[graph.nodes[finding.node].tensor];
  for (std::size_t i = 0; i < tensor.sources.size(); ++i) {
    if (tensor.sources[i] == capture::none) continue;
    const TensorRecord& source = graph.tensors[tensor.sources[i]];
    if (tensor.view_source == capture::none && &source != &tensor && overlap(tensor, source)) {
      finding.notes.push_back(
          fmt::format("the program's allocator put the result on top of source {}", i));
    }
  }
}

void Report::add_wrong(Finding finding) {
  ++wrong;
  if (findings.size() < most_findings) findings.push_back(std::move(finding));
}

void Report::add_unchecked(Finding finding) {
  ++unchecked;
  if (finding.symptom == Symptom::unsupported && ++unsupported <= most_findings)
    unsupported_ops.push_back(finding);
  const auto known = std::ranges::find_if(unchecked_kinds, [&](const Unchecked& kind) {
    return kind.first.op == finding.op && kind.first.function == finding.function &&
           kind.first.reason == finding.reason;
  });
  if (known != unchecked_kinds.end()) {
    ++known->count;
  } else if (unchecked_kinds.size() < most_findings) {
    unchecked_kinds.push_back({std::move(finding), 1});
  }
}

int Report::exit_status() const { return wrong > 0 ? 1 : unchecked > 0 ? 3 : 0; }

std::string to_text(const Report& report) {
  std::string text = wrong_text(report);
  if (report.first_nan) text += fmt::format("First NaN: {}\n", to_text(*report.first_nan));
  text += unchecked_text(report);
  for (const std::string& note : report.notes) text += fmt::format("Note: {}\n", printable(note));
  text += printable(fmt::format("Recorded with {}{}{}.", fmt::join(report.recorded_with, " and "),
                                report.replayed_with.empty() ? "" : ", and replayed with ",
                                report.replayed_with)) +
          "\n";
  if (report.comparable > 0) {
    text += fmt::format("{} of {} ops recorded on the same back end gave the same bits again.\n",
                        report.identical, report.comparable);
  }
  if (report.together > 0) {
    text +=
        fmt::format("{} ops also ran together, fused and not, in the recorded memory and apart.\n",
                    report.together);
  } else if (report.tried_together) {
    text += "No ops ran together, so no fusion was tested.\n";
  }
  text += left_out_text(report.left_out);
  text +=
      fmt::format("{} in {}: {} checked, {} unchecked, {} wrong\n", counted(report.nodes, "node"),
                  counted(report.graphs, "graph"), report.checked, report.unchecked, report.wrong);
  return report.wrong == 0 && report.checked > 0 ? text + fusion_advice(report.fusion_commands)
                                                 : text;
}

std::string fusion_advice(std::span<const std::string> commands) {
  return list_commands(
      "Each checked op is right alone. To test them fused and in shared memory, run:", commands);
}

}  // namespace einloom::inspect

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "capture/printable.h"
#include "inspect/diff/diff_report.h"
#include "inspect/fusion.h"

namespace einloom::inspect {
namespace {

using capture::printable;

std::string line(std::string_view label, std::string_view value) {
  return value.empty() ? "" : fmt::format("  {:<8} {}\n", label, printable(value));
}

std::string error_text(double error) { return error == 0 ? "0" : fmt::format("{:.1e}", error); }

std::string node_text(const Finding& node) {
  return fmt::format("graph {}, node {}: {}{}", node.graph, node.node,
                     printable(node.function.empty() ? node.op : node.function),
                     node.name.empty() ? "" : fmt::format(" {:?}", node.name));
}

std::string title(const Pair& pair) {
  if (!pair.activation) return node_text(pair.node);
  return printable(pair.activation->name) + " " + pair.activation->type;
}

std::string distance_text(const Pair& pair, bool with_worst) {
  const Distance& distance = *pair.distance;
  std::string text = line(
      "error", distance.integers
                   ? fmt::format("{} of {} integers differ", distance.unequal, distance.elements)
                   : fmt::format("{}, where {} is allowed; the largest difference is {:.2g}",
                                 error_text(pair.error()), error_text(pair.allowed),
                                 distance.largest_difference));
  if (!with_worst) return text;
  std::span<const std::int64_t> place = pair.worst_place;
  while (place.size() > 1 && place.back() == 0) place = place.first(place.size() - 1);
  return text +
         line("worst", fmt::format("{} is {:.7g} in {}, and {:.7g} in {}", einloom::to_text(place),
                                   distance.worst_a, pair.other ? "A" : "the capture",
                                   distance.worst_b, pair.other ? "B" : "the activations"));
}

std::string details(const Pair& pair, bool differs) {
  std::string text;
  const auto summary = [](const Finding& node) {
    return fmt::format("{}, {} on {}", node_text(node), node.result, node.device);
  };
  text += line(pair.other ? "A" : "node", summary(pair.node));
  if (pair.other) text += line("B", summary(*pair.other));
  text += line("site", pair.node.site);
  if (pair.other && pair.other->site != pair.node.site) text += line("in B", pair.other->site);
  text += line("group", pair.node.group);
  if (pair.activation) text += line("layout", pair.activation->layout);
  if (pair.distance) text += distance_text(pair, differs);
  for (const std::string& reason : pair.reasons) text += line("note", reason);
  return text;
}

std::string section(std::string_view heading, const Pair& pair, bool differs) {
  return fmt::format("{}:{}\n{}\n", heading, pair.activation ? " " + title(pair) : "",
                     details(pair, differs));
}

std::string suspects_text(std::span<const Suspect> suspects) {
  if (suspects.size() < 2) return "";
  std::string text = "Computed between the two:\n";
  for (const auto& [site, group, ops] : suspects) {
    text += printable(fmt::format("  {}{}: {}", site.empty() ? "(no site)" : site,
                                  group.empty() ? "" : " (" + group + ")", fmt::join(ops, ", ")));
    text += '\n';
  }
  return text + "\n";
}

/// Three marks for each power of ten above 1e-8.
std::string bar(double error) {
  const double marks = error == 0 ? 0 : std::clamp(3 * (std::log10(error) + 8), 1.0, 25.0);
  std::string text(static_cast<std::size_t>(marks), '#');
  return text;
}

std::string layers_text(std::span<const LayerError> layers) {
  if (std::ranges::all_of(layers, [](const LayerError& row) { return row.largest == 0; }))
    return "";
  std::vector<std::string> names;
  std::size_t width = 5;
  for (const LayerError& row : layers) {
    names.push_back(row.name.empty() ? "-" : printable(row.name));
    width = std::max(width, names.back().size());
  }
  std::string text = fmt::format("graph  nodes        {:<{}}  largest  last\n", "layer", width);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const LayerError& row = layers[i];
    text += fmt::format("{:>5}  {:<11}  {:<{}}  {:<7}  {:<7}  {}{}", row.graph,
                        fmt::format("{}-{}", row.first_node, row.last_node), names[i], width,
                        error_text(row.largest), error_text(row.last), bar(row.largest),
                        row.holds_difference ? "  <- first difference" : "");
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text + "\n";
}

std::string counts_text(const DiffReport& report) {
  if (report.against_activations) {
    return fmt::format("{} activations paired, {} without a counterpart", report.pairs,
                       report.unpaired[1]);
  }
  return fmt::format("{} pairs in {} graph{}, {} identical; {} nodes only in A, {} only in B",
                     report.pairs, report.graphs, report.graphs == 1 ? "" : "s", report.identical,
                     report.unpaired[0], report.unpaired[1]);
}

std::string verdict_text(const DiffReport& report) {
  if (report.from_left_out) return "They differ, from outside the recorded selection";
  if (report.first_different) return "They differ";
  if (report.exit_status() != 0) return "No difference was found, but not all could be compared";
  return fmt::format("They {}{}{}", report.identical == report.pairs ? "are identical" : "agree",
                     report.is_partial ? " in the recorded selection" : "",
                     report.may_fuse_differently ? " with fusion off" : "");
}

std::string difference_text(const DiffReport& report) {
  const Pair& pair = *report.first_different;
  if (!report.from_left_out) return section("First that differs", pair, true);
  std::string text =
      "The difference came in through nodes or inputs that were left out, so no recorded op is "
      "blamed.\n";
  text += line("seen in", "what is read by " + node_text(pair.node));
  for (const std::string& reason : pair.reasons) text += line("note", reason);
  return text + "To find where it starts, record both again without --layers and --ops.\n\n";
}

}  // namespace

std::string to_text(const DiffReport& report) {
  std::string text = layers_text(report.layers);
  if (report.last_agreeing && (report.first_different || report.against_activations)) {
    text += section("Last that agrees", *report.last_agreeing, false);
  }
  if (report.first_different) text += difference_text(report);
  text += suspects_text(report.suspects);
  const auto add_brief = [&](std::string_view heading, const Pair& pair) {
    text += fmt::format("{}: {}, error {}\n", heading, title(pair), error_text(pair.error()));
  };
  if (report.largest) {
    if (!report.against_activations) add_brief("First noise", *report.first_inexact);
    add_brief("Largest noise", *report.largest);
  }
  for (const std::string& note : report.notes) text += "Note: " + printable(note) + "\n";
  return text + fmt::format("{}: {}\n", verdict_text(report), counts_text(report)) +
         list_commands(
             "Recording turns fusion off. To test the fusions of each run's ggml and back end, "
             "run:",
             report.fusion_commands);
}

}  // namespace einloom::inspect

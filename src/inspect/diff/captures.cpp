// Pairing the graphs of two captures.
#include <fmt/format.h>

#include <algorithm>

#include "inspect/diff/alignment.h"
#include "inspect/diff/diff.h"
#include "inspect/diff/graph_diff.h"
#include "inspect/fusion.h"
#include "inspect/replay/build.h"

namespace einloom::inspect {
namespace {

using capture::GraphRecord;

/// How many graphs one run may have in a row that the other lacks, such as warm-ups.
constexpr std::size_t most_skipped_graphs = 4;
constexpr std::size_t most_notes = 6;

/// What decides how the graphs of a run would have been fused.
struct Kernels {
  Build build;
  std::set<std::string> backends;
  bool is_by_op = false;

  void add(const GraphRecord& graph) {
    build = build_of(graph);
    is_by_op = is_by_op || is_recorded_by_op(graph);
    for (const capture::NodeRecord& node : graph.nodes) {
      if (node.state == capture::NodeState::finished && computes_values(graph, node))
        backends.insert(node.device);
    }
  }
};

/// The graphs of a capture that are still to be compared.
struct Queue {
  const capture::Reader& reader;
  std::span<const std::int64_t> numbers;
  /// Of those that were compared.
  Kernels kernels;

  GraphRecord graph(std::size_t ahead) const { return reader.graph(numbers[ahead]); }
};

bool are_alike(const GraphRecord& a, const GraphRecord& b) { return correspond(a, b, align(a, b)); }

/// How many graphs of each capture to pass over. None, if no graph nearby is a better match.
std::array<std::size_t, 2> find_next_pair(const Queue& a, const Queue& b) {
  const GraphRecord first_a = a.graph(0), first_b = b.graph(0);
  if (are_alike(first_a, first_b)) return {0, 0};
  for (std::size_t ahead = 1; ahead <= most_skipped_graphs; ++ahead) {
    if (ahead < a.numbers.size() && are_alike(a.graph(ahead), first_b)) return {ahead, 0};
    if (ahead < b.numbers.size() && are_alike(first_a, b.graph(ahead))) return {0, ahead};
  }
  return {0, 0};
}

void skip(Queue& queue, std::size_t count, DiffReport& report) {
  if (count == 0) return;
  const std::int64_t first = queue.numbers[0], last = queue.numbers[count - 1];
  report.notes.push_back(
      count == 1 ? fmt::format("graph {} of {} has no counterpart", first, queue.reader.path())
                 : fmt::format("graphs {}-{} of {} have no counterpart", first, last,
                               queue.reader.path()));
  const bool is_warm_up = report.graphs == 0;
  if (!is_warm_up) report.unjudged += static_cast<std::int64_t>(count);
  queue.numbers = queue.numbers.subspan(count);
}

double largest_error(std::span<const LayerError> layers) {
  return layers.empty() ? 0 : std::ranges::max(layers, {}, &LayerError::largest).largest;
}

void advise_on_fusion(const Queue& a, const Queue& b, DiffReport& report) {
  const Build &ours = a.kernels.build, &theirs = b.kernels.build;
  // A capture of format 1 does not tell a patched build from another. moshi.cpp records fused.
  const bool is_unknown = ours.libraries.empty() && a.reader.run().writer != "moshi.cpp";
  report.may_fuse_differently = is_unknown || !ours.includes(theirs) || !theirs.includes(ours) ||
                                a.kernels.backends != b.kernels.backends;
  if (!report.may_fuse_differently) return;
  if (a.kernels.is_by_op || b.kernels.is_by_op) report.notes.emplace_back(by_op_advice);
  for (const Queue* run : {&a, &b}) {
    if (run->kernels.is_by_op || run->reader.run().writer == "moshi.cpp") continue;
    std::ranges::copy(fusion_commands(run->reader.path(), run->kernels.backends,
                                      run->kernels.build.is_own() ? "" : "DIR", ""),
                      std::back_inserter(report.fusion_commands));
  }
}

void shorten(std::vector<std::string>& notes) {
  if (notes.size() <= most_notes) return;
  notes[most_notes - 1] = fmt::format("and {} more notes", notes.size() - most_notes + 1);
  notes.resize(most_notes);
}

}  // namespace

DiffReport diff_captures(const capture::Reader& a, const capture::Reader& b,
                         const DiffOptions& options) {
  const std::vector<std::int64_t> numbers_a = choose_graphs(a, "--graphs", options.graphs);
  const std::vector<std::int64_t> numbers_b =
      options.other_graphs.empty() ? choose_graphs(b, "--graphs", options.graphs)
                                   : choose_graphs(b, "--other-graphs", options.other_graphs);
  Queue left{a, numbers_a}, right{b, numbers_b};
  PairJudge judge(options.tolerance, numbers_a[0] > 0 && numbers_b[0] > 0);
  DiffReport report;
  while (!left.numbers.empty() && !right.numbers.empty() && !report.first_different) {
    const auto [skipped_a, skipped_b] = find_next_pair(left, right);
    skip(left, skipped_a, report);
    skip(right, skipped_b, report);
    const GraphRecord ours = left.graph(0), theirs = right.graph(0);
    left.kernels.add(ours);
    right.kernels.add(theirs);
    std::vector<LayerError> layers =
        diff_graphs({a, ours, judge.carried()}, {b, theirs, judge.carried()}, judge, report);
    if (report.graphs++ == 0 || report.first_different ||
        largest_error(layers) > largest_error(report.layers)) {
      report.layers = std::move(layers);
    }
    for (Queue* queue : {&left, &right}) queue->numbers = queue->numbers.subspan(1);
  }
  if (!options.tolerance) report.check_noise();
  shorten(report.notes);
  if (!report.first_different) {
    for (Queue* queue : {&left, &right}) skip(*queue, queue->numbers.size(), report);
    advise_on_fusion(left, right, report);
  }
  return report;
}

}  // namespace einloom::inspect

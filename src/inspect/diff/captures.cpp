// Pairing the graphs of two captures.
#include <fmt/format.h>

#include <algorithm>

#include "inspect/diff/alignment.h"
#include "inspect/diff/diff.h"
#include "inspect/diff/graph_diff.h"

namespace einloom::inspect {
namespace {

using capture::GraphRecord;

/// How many graphs one run may have in a row that the other lacks, such as warm-ups.
constexpr std::size_t most_skipped_graphs = 4;
constexpr std::size_t most_notes = 6;

/// The graphs of a capture that are still to be compared.
struct Queue {
  const capture::Reader& reader;
  std::span<const std::int64_t> numbers;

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
  }
  return report;
}

}  // namespace einloom::inspect

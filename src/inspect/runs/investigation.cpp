#include "inspect/runs/investigation.h"

#include <algorithm>

#include "inspect/runs/diagnosis.h"

namespace einloom::inspect {
namespace {

/// Finding what triggers a fault takes dozens of replays, so it is done once for each op.
constexpr std::size_t most_diagnosed_ops = 5;

}  // namespace

void Investigation::diagnose(const capture::GraphRecord& graph, std::span<Verdict> verdicts,
                             Examiner& examiner) {
  for (Verdict& verdict : verdicts) {
    Finding& finding = verdict.finding;
    const bool is_device_at_fault =
        finding.symptom == Symptom::values || finding.symptom == Symptom::crash;
    if (!is_device_at_fault || computes_nothing(graph.tensors[graph.nodes[finding.node].tensor]))
      continue;
    const Failure failure{0, finding.symptom, finding.reason, finding.comparison};
    add_triggers(finding, {cut(reader_, graph, finding.run), {}, failure}, examiner);
  }
}

Coverage Investigation::search(const capture::GraphRecord& graph, std::span<Verdict> verdicts,
                               Examiner& examiner, const SearchOptions& options) {
  std::vector<bool> right(graph.nodes.size());
  for (const Verdict& verdict : verdicts)
    right[verdict.finding.node] = verdict.kind == Verdict::Kind::right;
  Searched searched = search_whole_graph(reader_, graph, right, examiner, options);
  for (Case& found : searched.cases) {
    std::vector<Cause> causes = find_conditions(found, examiner);
    Verdict& verdict =
        *std::ranges::lower_bound(verdicts, found.excerpt.origins[found.failure.node], {},
                                  [](const Verdict& of) { return of.finding.node; });
    verdict.kind = Verdict::Kind::wrong;
    describe_failure(found, verdict.finding);
    verdict.finding.causes = std::move(causes);
    if (verdict.finding.causes[0].kind != "chance") add_triggers(verdict.finding, found, examiner);
  }
  return std::move(searched.coverage);
}

void Investigation::add_triggers(Finding& finding, const Case& known, Examiner& examiner) {
  if (diagnosed_.size() == most_diagnosed_ops ||
      !diagnosed_.emplace(finding.op + finding.function, known.conditions).second)
    return;
  std::ranges::copy(find_triggers(known, examiner), std::back_inserter(finding.causes));
}

}  // namespace einloom::inspect

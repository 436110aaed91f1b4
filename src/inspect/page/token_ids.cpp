#include "inspect/page/token_ids.h"

#include <algorithm>

namespace einloom::inspect::page {
namespace {

bool has_integer_type(const capture::TensorRecord& tensor) {
  return tensor.type == "i8" || tensor.type == "i16" || tensor.type == "i32" ||
         tensor.type == "i64";
}

/// ggml has almost no arithmetic on integers, so programs cast ids to floats. Masks hold 0 and 1.
bool may_be_cast_ids(const Summary& summary) {
  return summary.is_whole && std::max(-summary.lowest, summary.highest) > 1;
}

void withhold_summaries(const GraphContent& content, std::vector<Summary>& summaries) {
  const std::vector<capture::TensorRecord>& tensors = content.graph.tensors;
  if (std::ranges::none_of(tensors, has_integer_type)) return;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (content.summaries[index] == capture::none) continue;
    Summary& summary = summaries[content.summaries[index]];
    if (has_integer_type(tensors[index]) || may_be_cast_ids(summary))
      summary = {.is_withheld = true};
  }
}

void withhold_figures(GraphContent& content, const std::vector<Summary>& summaries) {
  const auto is_withheld = [&](int tensor) {
    if (tensor == capture::none) return false;
    const int place = content.summaries[tensor];
    return has_integer_type(content.graph.tensors[tensor]) ||
           (place != capture::none && summaries[place].is_withheld);
  };
  for (std::size_t node = 0; node < content.verdicts.size(); ++node) {
    if (!content.verdicts[node]) continue;
    Finding& finding = content.verdicts[node]->finding;
    const int result = content.graph.nodes[node].tensor;
    // A wrong cast of ids holds none, but the values that were expected of it are ids.
    const std::vector<int>& sources = content.graph.tensors[result].sources;
    if (is_withheld(result) || (!sources.empty() && is_withheld(sources.front())))
      finding.comparison.reset();
    if (finding.symptom == Symptom::stray_index)
      finding.reason = "a source holds an index that is out of range";
  }
}

}  // namespace

void withhold_token_ids(Content& content) {
  // Graphs share summaries.
  for (const GraphContent& graph : content.graphs) withhold_summaries(graph, content.summaries);
  for (GraphContent& graph : content.graphs) withhold_figures(graph, content.summaries);
}

}  // namespace einloom::inspect::page

#include "inspect/page/values.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/parallel.h"

namespace einloom::inspect::page {
namespace {

using capture::no_value;
using capture::none;
using capture::TensorRecord;

/// For all heat maps together, each of which has a side within the two limits.
constexpr double cell_budget = 6e6;
constexpr std::int64_t shortest_side = 12, longest_side = 80;

/// A stored value, and the tensor whose bytes it spans.
struct Held {
  int holder = none;
  capture::ValueId value = no_value;
};

/// A recorded view has no value of its own. It takes the one that its first reader saw, or else
/// the latest of the memory that it views.
std::vector<Held> find_values(const capture::GraphRecord& graph) {
  std::vector<Held> values(graph.tensors.size());
  for (int tensor = 0; tensor < std::ssize(values); ++tensor)
    values[tensor] = {tensor, graph.tensors[tensor].initial};
  std::vector<Held> latest = values;
  for (const capture::NodeRecord& node : graph.nodes) {
    const TensorRecord& tensor = graph.tensors[node.tensor];
    const int owner = tensor.view_source == none ? node.tensor : tensor.view_source;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const int source = tensor.sources[i];
      if (source == none || node.inputs[i] == no_value) continue;
      const bool is_known = values[source].holder == source && values[source].value != no_value;
      if (!is_known && computes_nothing(graph.tensors[source]))
        values[source] = {source, node.inputs[i]};
    }
    if (!computes_nothing(tensor)) latest[owner] = {node.tensor, node.output};
    values[node.tensor] = node.output == no_value ? latest[owner] : Held{node.tensor, node.output};
  }
  return values;
}

}  // namespace

int Summaries::place_of(Located located) {
  const TensorRecord& tensor = located.tensor;
  const bool is_held =
      located.offset >= 0 && located.offset <= span_bytes(located.holder) - span_bytes(tensor);
  if (located.value == no_value || !is_held || element_count(tensor) == 0) return none;
  if (!find_type(tensor)) return none;
  const auto [place, is_new] =
      places_.try_emplace(fmt::format("{} {} {} {} {}", located.value, located.offset, tensor.type,
                                      tensor.ne, tensor.nb),
                          values_.size());
  if (is_new) values_.push_back(std::move(located));
  return place->second;
}

std::vector<int> Summaries::add(const capture::GraphRecord& graph) {
  const std::vector<Held> held = find_values(graph);
  const auto start = [](const TensorRecord& t) {
    return t.view_source == none ? 0 : t.view_offset;
  };
  std::vector<int> places(held.size());
  for (std::size_t index = 0; index < held.size(); ++index) {
    const TensorRecord &tensor = graph.tensors[index], &holder = graph.tensors[held[index].holder];
    places[index] = place_of({tensor, holder, held[index].value, start(tensor) - start(holder)});
  }
  return places;
}

std::vector<Summary> Summaries::compute(const capture::Reader& reader) const {
  const auto side = std::clamp<std::int64_t>(
      std::lround(std::sqrt(cell_budget / (values_.size() + 1))), shortest_side, longest_side);
  std::vector<Summary> summaries(values_.size());
  for_each_in_parallel(values_.size(), [&](std::size_t index) {
    const Located& at = values_[index];
    const auto bytes = std::make_shared<const Bytes>(reader.value(at.value, at.holder));
    summaries[index] = summarize(View(at.tensor, bytes, at.offset), side);
  });
  return summaries;
}

}  // namespace einloom::inspect::page

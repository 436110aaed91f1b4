#include "inspect/diff/diff_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "inspect/diff/ancestry.h"
#include "inspect/diff/noise.h"

namespace einloom::inspect {
namespace {

/// Nodes that are in no layer are cut into about this many rows.
constexpr int rows_without_layers = 16;
constexpr std::size_t most_suspects = 12;
/// After it, even unrelated values are allowed.
constexpr double blinding_noise = 0.9;

/// A tensor's groups up to the first that has a number, as "encoder/block.3".
std::string layer_of(const capture::TensorRecord& tensor) {
  std::string name;
  for (const std::string& group : tensor.groups) {
    name += (name.empty() ? "" : "/") + group;
    if (group.find_first_of("0123456789") != std::string::npos) return name;
  }
  return tensor.groups.empty() ? "" : tensor.groups.front();
}

}  // namespace

void Pair::set_distance(const Distance& measured, const capture::TensorRecord& tensor) {
  distance = measured;
  worst_place = View(tensor, nullptr).place(measured.worst);
}

void LayerTable::add(const capture::GraphRecord& graph, int node, double error,
                     bool is_first_difference) {
  const std::string name = layer_of(graph.tensors[graph.nodes[node].tensor]);
  const bool has_row = !rows.empty() && rows.back().graph == graph.number;
  if (has_row && rows.size() > 1 && rows.back().name.empty() && !name.empty() &&
      rows.end()[-2].graph == graph.number && rows.end()[-2].name == name) {
    // Nodes without a group in the midst of a layer belong to it.
    const LayerError gap = rows.back();
    rows.pop_back();
    rows.back().pairs += gap.pairs;
    rows.back().largest = std::max(rows.back().largest, gap.largest);
    rows.back().holds_difference |= gap.holds_difference;
  }
  const auto longest = std::max<std::int64_t>(8, std::ssize(graph.nodes) / rows_without_layers);
  if (!has_row || rows.back().name != name ||
      (name.empty() && node - rows.back().first_node >= longest)) {
    rows.push_back({.graph = graph.number, .name = name, .first_node = node});
  }
  LayerError& row = rows.back();
  row.last_node = node;
  ++row.pairs;
  row.largest = std::max(row.largest, error);
  row.last = error;
  row.holds_difference |= is_first_difference;
}

std::vector<Suspect> find_suspects(const capture::GraphRecord& graph, int node,
                                   const std::vector<bool>& verified) {
  std::vector<bool> marked(graph.tensors.size());
  marked[graph.nodes[node].tensor] = true;
  marked = with_ancestors(graph, std::move(marked), verified);
  std::vector<Suspect> suspects;
  for (int earlier = node; earlier >= 0; --earlier) {
    if (!marked[graph.nodes[earlier].tensor]) continue;
    const capture::TensorRecord& tensor = graph.tensors[graph.nodes[earlier].tensor];
    const Suspect line{site_text(graph, tensor), group_text(tensor)};
    auto known = std::ranges::find_if(suspects, [&](const Suspect& suspect) {
      return suspect.site == line.site && suspect.group == line.group;
    });
    if (known == suspects.end()) {
      if (suspects.size() == most_suspects) break;
      known = suspects.insert(suspects.begin(), line);
    }
    std::erase(known->ops, op_description(tensor));
    known->ops.insert(known->ops.begin(), op_description(tensor));
  }
  return suspects;
}

void DiffReport::add(const Pair& pair) {
  ++pairs;
  if (pair.error() == 0) ++identical;
  if (pair.error() > 0 && !first_inexact) first_inexact = pair;
  if (first_different) return;
  last_agreeing = pair;
  if (!pair.distance->integers && pair.error() > (largest ? largest->error() : 0)) largest = pair;
}

void DiffReport::check_noise() {
  if (exit_status() != 0 || !largest) return;
  if (largest->error() > blinding_noise) {
    notes.emplace_back("the noise grew so large that it would hide any jump");
  } else if (!last_agreeing->distance->integers &&
             last_agreeing->error() > allowed_in_result(rounding)) {
    notes.push_back(
        fmt::format("the error grew in small steps to {:.2f}, which is more than rounding "
                    "explains. More precise weights would show where it starts",
                    last_agreeing->error()));
  } else {
    return;
  }
  ++unjudged;
}

int DiffReport::exit_status() const {
  return first_different ? 1 : unjudged > 0 || pairs == 0 ? 3 : 0;
}

}  // namespace einloom::inspect

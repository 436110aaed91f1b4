#include "inspect/diff/pair_judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "inspect/diff/ancestry.h"
#include "inspect/referee/operation.h"
#include "inspect/replay/ending.h"

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;

constexpr std::size_t most_known_distances = 100'000;
constexpr double any_finite_error = 2;

/// The least noise can change these ops' results.
bool chooses(const TensorRecord& tensor) { return sorts(tensor.op); }

bool ended_inside(const RunGraph& run, int node) {
  return run.graph.nodes[node].state == capture::NodeState::started &&
         run.graph.outcome != capture::Outcome::cut_off &&
         ending_of(run.reader.run().ending) != Ending::interruption;
}

/// Nodes that were left out also make later graphs' inputs, such as a sampled token or a cache.
bool comes_from_left_out(const RunGraph& run, int tensor) {
  const TensorRecord& root = run.graph.tensors[run.roots[tensor]];
  if (root.op == "NONE") return run.is_partial && !is_weight(run.graph, root);
  return run.left_out[original_of(run.graph, tensor)] || run.left_out[run.roots[tensor]];
}

std::string surprise_text(std::size_t index, const TensorRecord& root, const Distance& found) {
  const std::string name = fmt::format("source {} {:?}", index, root.name);
  if (root.op != "NONE") return fmt::format("{} differs already, by {:.1e}", name, found.error());
  if (!found.integers) {
    return fmt::format("the programs gave it different values: {} differs by {:.1e}", name,
                       found.error());
  }
  return fmt::format(
      "the programs gave it different integers, such as tokens: {} has {} in A and {} in B", name,
      found.worst_a, found.worst_b);
}

/// Empty if they are the same op with the same parameters.
std::string op_difference(const TensorRecord& ours, const TensorRecord& theirs) {
  if (op_description(ours) != op_description(theirs)) return "the ops are not the same";
  const auto [in_a, in_b] = std::ranges::mismatch(ours.op_params, theirs.op_params);
  if (in_a == ours.op_params.end()) return "";
  // No word says what it holds, but a float that is not tiny has large bits.
  const auto text = [](std::int32_t word) {
    return word > -(1 << 23) && word < 1 << 23 ? fmt::to_string(word)
                                               : fmt::to_string(std::bit_cast<float>(word));
  };
  return fmt::format("op_params[{}] is {} in A and {} in B", in_a - ours.op_params.begin(),
                     text(*in_a), text(*in_b));
}

}  // namespace

RunGraph::RunGraph(const capture::Reader& file, const capture::GraphRecord& record, double carried)
    : reader(file),
      graph(record),
      roots(find_roots(record)),
      noise(record, carried),
      left_out(record.tensors.size()) {
  for (const capture::NodeRecord& node : record.nodes) {
    if (node.state == capture::NodeState::left_out) left_out[node.tensor] = is_partial = true;
  }
}

RecordedValue RunGraph::input(int node, std::size_t index) const {
  return {reader, graph.tensors[result(node).sources[index]], graph.nodes[node].inputs[index]};
}

/// What the inputs of a pair of nodes say about its error.
struct PairJudge::Inputs {
  /// The largest error that is itself explained.
  double noise = 0;
  bool has_changed_choice = false;
  bool all_compared = true;
  bool from_left_out = false;
  std::vector<std::string> surprises;
};

std::optional<Distance> PairJudge::distance(const RecordedValue& a, const RecordedValue& b) {
  if (!a.is_readable() || !b.is_readable() ||
      essential_shape(a.tensor) != essential_shape(b.tensor)) {
    return std::nullopt;
  }
  std::vector<std::int64_t> key;
  for (const RecordedValue* value : {&a, &b}) {
    key.insert(key.end(), {value->id, *find_type(value->tensor.type)});
    key.insert(key.end(), value->tensor.ne.begin(), value->tensor.ne.end());
    key.insert(key.end(), value->tensor.nb.begin(), value->tensor.nb.end());
  }
  if (const auto found = known_distances_.find(key); found != known_distances_.end()) {
    return found->second;
  }
  if (known_distances_.size() == most_known_distances) known_distances_.clear();
  return known_distances_[key] = measure(a, b);
}

double PairJudge::allowed_in_input(const RunGraph& a, int ours, const RunGraph& b,
                                   int theirs) const {
  const TensorRecord& root = a.graph.tensors[a.roots[ours]];
  const bool is_leaf = root.op == "NONE";
  if (holds_integers(a.graph.tensors[ours])) return is_leaf ? 0 : any_finite_error;
  const double stored = std::max(allowed_storage_error(a.graph.tensors[ours]),
                                 allowed_storage_error(b.graph.tensors[theirs]));
  if (is_leaf && is_weight(a.graph, root)) return stored;
  // A cache also holds what this graph has just written to it, which no edge shows.
  const double in_state = !is_leaf ? 0 : missed_graphs_ ? unrelated_error : allowed_error(carried_);
  return std::max(
      {stored, in_state, allowed_error(std::max(a.noise.at(ours), b.noise.at(theirs)))});
}

PairJudge::Inputs PairJudge::compare_inputs(const RunGraph& a, int node, const RunGraph& b,
                                            int other) {
  const std::vector<int>& ours = a.result(node).sources;
  const std::vector<int>& theirs = b.result(other).sources;
  Inputs inputs{.all_compared = ours.size() == theirs.size()};
  for (std::size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i) {
    if (ours[i] == none || theirs[i] == none) continue;
    if (ignores_values(op_description(a.result(node)), i)) continue;
    const std::optional<Distance> found = distance(a.input(node, i), b.input(other, i));
    if (!found) {
      inputs.all_compared = false;
    } else if (found->error() > allowed_in_input(a, ours[i], b, theirs[i])) {
      inputs.surprises.push_back(surprise_text(i, a.graph.tensors[a.roots[ours[i]]], *found));
      inputs.from_left_out |= comes_from_left_out(a, ours[i]) || comes_from_left_out(b, theirs[i]);
    } else if (!found->integers) {
      inputs.noise = std::max(inputs.noise, found->error());
    } else if (found->unequal > 0) {
      inputs.has_changed_choice = true;
    }
  }
  return inputs;
}

Judgement PairJudge::judge(RunGraph& a, int node, RunGraph& b, int other) {
  Judgement found{node, other, distance(a.output(node), b.output(other))};
  if (ended_inside(a, node) != ended_inside(b, other)) {
    found.differs = true;
    found.reasons = {fmt::format("{} ended inside this op", ended_inside(a, node) ? 'A' : 'B')};
  }
  if (!found.distance) return found;
  a.noise.advance_to(node);
  b.noise.advance_to(other);
  const double error = found.distance->error();
  // With equal results, the inputs need not be read.
  const Inputs inputs = error == 0 ? Inputs() : compare_inputs(a, node, b, other);
  const double noise =
      std::max({inputs.noise, a.noise.at(a.tensor_of(node)), b.noise.at(b.tensor_of(other))});
  // TOP_K gives its indices in any order.
  const bool may_change =
      chooses(a.result(node)) && (inputs.noise > 0 || a.result(node).op == "TOP_K");
  found.follows_changed_choice = inputs.has_changed_choice && !tolerance_;
  found.allowed = (may_change || found.follows_changed_choice) && inputs.surprises.empty()
                      ? any_finite_error
                      : tolerance_.value_or(allowed_error(noise));
  if (error <= found.allowed) {
    const double settled = found.distance->integers ? inputs.noise : error;
    a.noise.settle(a.tensor_of(node), settled);
    b.noise.settle(b.tensor_of(other), settled);
    carried_ = std::max(carried_, settled);
    return found;
  }
  found.differs = true;
  found.reasons = inputs.surprises;
  const auto add_reason = [&](const std::string& reason) {
    if (!reason.empty() && std::ranges::count(found.reasons, reason) == 0) {
      found.reasons.push_back(reason);
    }
  };
  const std::string change = op_difference(a.result(node), b.result(other));
  add_reason(change);
  found.from_left_out = inputs.from_left_out && change.empty();
  if (found.reasons.empty() && inputs.all_compared && !tolerance_) {
    add_reason("its inputs agree. `einloom check` on each capture says which is wrong");
  }
  add_reason(a.graph.nodes[node].note);
  add_reason(b.graph.nodes[other].note);
  return found;
}

}  // namespace einloom::inspect

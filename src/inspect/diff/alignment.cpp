#include "inspect/diff/alignment.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "inspect/diff/ancestry.h"
#include "inspect/diff/distance.h"

namespace einloom::inspect {
namespace {

using capture::GraphRecord;
using capture::none;
using capture::TensorRecord;

/// How many unpaired nodes are tried for each key.
constexpr std::size_t most_tries = 8;

/// Without the names that ggml makes up from a tensor's position, and a scheduler's additions.
std::string_view chosen_name(const TensorRecord& tensor) {
  std::string_view name = tensor.name;
  if (const std::size_t first = name.find('#'); first < name.rfind('#')) {
    name = name.substr(first + 1, name.rfind('#') - first - 1);
  }
  const bool is_made_up = name.starts_with("node_") || name.starts_with("leaf_");
  return is_made_up || name.starts_with(" (") ? "" : name;
}

/// One graph, and what is known of its tensors so far.
struct AlignedGraph {
  explicit AlignedGraph(const GraphRecord& record)
      : graph(record), roots(find_roots(record)), partners(record.tensors.size(), none) {}

  const TensorRecord& result(int node) const { return graph.tensors[graph.nodes[node].tensor]; }

  /// The tensors whose values a node reads.
  std::vector<int> inputs(int node) const {
    const TensorRecord& tensor = result(node);
    std::vector<int> found;
    for (const int source : tensor.sources) {
      if (source != none && source != graph.nodes[node].tensor) found.push_back(roots[source]);
    }
    return found;
  }

  /// Empty unless the tensor is a named leaf.
  std::string_view leaf_name(int tensor) const {
    return graph.tensors[tensor].op == "NONE" ? chosen_name(graph.tensors[tensor]) : "";
  }

  const GraphRecord& graph;
  std::vector<int> roots;
  /// For each tensor, the other graph's.
  std::vector<int> partners;
};

class Aligner {
 public:
  Aligner(const GraphRecord& a, const GraphRecord& b) : a_(a), b_(b) {
    for (int tensor = 0; tensor < std::ssize(b.tensors); ++tensor) {
      leaves_of_b_.insert(b_.leaf_name(tensor));
    }
    for (int node = static_cast<int>(b.nodes.size()) - 1; node >= 0; --node) {
      if (!computes_values(b, b.nodes[node])) continue;
      for (const std::string& key : keys(b_, node)) waiting_[key].push_back(node);
    }
  }

  /// Call it for `a`'s nodes in order.
  int pair(int node) {
    int best = none;
    int best_score = 0;
    for (const std::string& key : keys(a_, node)) {
      for (const int other : first_unpaired(key)) {
        const int score = likeness(node, other);
        if (score < best_score || score == 0 || (score == best_score && other > best)) continue;
        best = other;
        best_score = score;
      }
    }
    if (best != none) {
      a_.partners[a_.graph.nodes[node].tensor] = b_.graph.nodes[best].tensor;
      b_.partners[b_.graph.nodes[best].tensor] = a_.graph.nodes[node].tensor;
    }
    return best;
  }

 private:
  /// Nodes that may correspond share a key: their shape, with their op or one of their inputs.
  std::vector<std::string> keys(const AlignedGraph& side, int node) const {
    const TensorRecord& tensor = side.result(node);
    const std::string shape = einloom::to_text(essential_shape(tensor));
    std::vector<std::string> all = {fmt::format("{} op {}", shape, op_description(tensor))};
    for (const int input : side.inputs(node)) {
      const int in_b = &side == &b_ ? input : side.partners[input];
      if (!side.leaf_name(input).empty()) {
        all.push_back(fmt::format("{} leaf {}", shape, side.leaf_name(input)));
      } else if (in_b != none) {
        all.push_back(fmt::format("{} tensor {}", shape, in_b));
      }
    }
    if (!chosen_name(tensor).empty()) all.push_back(shape + " name " + tensor.name);
    return all;
  }

  std::vector<int> first_unpaired(const std::string& key) {
    std::vector<int> found;
    const auto entry = waiting_.find(key);
    if (entry == waiting_.end()) return found;
    std::vector<int>& nodes = entry->second;
    for (; !nodes.empty() && found.size() < most_tries; nodes.pop_back()) {
      if (b_.partners[b_.graph.nodes[nodes.back()].tensor] == none) found.push_back(nodes.back());
    }
    nodes.insert(nodes.end(), found.rbegin(), found.rend());
    return found;
  }

  bool are_same(int in_a, int in_b) const {
    const std::string_view name = a_.leaf_name(in_a);
    return a_.partners[in_a] == in_b || (!name.empty() && name == b_.leaf_name(in_b));
  }

  /// For inputs that are not the same. A name that `b` lacks altogether may have been changed.
  bool are_other_weights(int in_a, int in_b) const {
    return !a_.leaf_name(in_a).empty() && !b_.leaf_name(in_b).empty() &&
           leaves_of_b_.contains(a_.leaf_name(in_a));
  }

  bool are_unknown(int in_a, int in_b) const {
    const bool same_kind =
        (a_.graph.tensors[in_a].op == "NONE") == (b_.graph.tensors[in_b].op == "NONE");
    return a_.partners[in_a] == none && b_.partners[in_b] == none && same_kind;
  }

  /// Higher for a better pair, and 0 for an impossible one. A shared input counts most, then the
  /// name, then that no input is known to be another, then the group.
  int likeness(int node, int other) const {
    const TensorRecord& ours = a_.result(node);
    const TensorRecord& theirs = b_.result(other);
    const std::vector<int> our_inputs = a_.inputs(node), their_inputs = b_.inputs(other);
    int same = 0;
    std::size_t unknown = 0;
    for (std::size_t i = 0; i < our_inputs.size(); ++i) {
      const auto is_same = [&](int input) { return are_same(our_inputs[i], input); };
      if (std::ranges::any_of(their_inputs, is_same)) {
        ++same;
      } else if (i < their_inputs.size() && are_other_weights(our_inputs[i], their_inputs[i])) {
        return 0;
      } else if (i < their_inputs.size() && are_unknown(our_inputs[i], their_inputs[i])) {
        ++unknown;
      }
    }
    const bool same_name = !chosen_name(ours).empty() && ours.name == theirs.name;
    const int labels = 5 * int{same_name} + int{ours.groups == theirs.groups};
    if (op_description(ours) != op_description(theirs)) {
      // Another function of the same inputs is a difference to report, not a gap.
      const bool stands_in = ours.op == theirs.op && same == std::ssize(our_inputs);
      return stands_in && our_inputs.size() == their_inputs.size() ? 1 + labels : 0;
    }
    if (same == 0 && !same_name && unknown < our_inputs.size()) return 0;
    const bool has_stranger = same + unknown < our_inputs.size();
    return 8 + 8 * same + (has_stranger ? 0 : 3) + labels;
  }

  AlignedGraph a_, b_;
  std::unordered_set<std::string_view> leaves_of_b_;
  /// `b`'s nodes by key, the earliest last.
  std::unordered_map<std::string, std::vector<int>> waiting_;
};

}  // namespace

bool computes_values(const GraphRecord& graph, const capture::NodeRecord& node) {
  const TensorRecord& tensor = graph.tensors[node.tensor];
  return !computes_nothing(tensor) && element_count(tensor) > 0 &&
         node.state != capture::NodeState::skipped;
}

std::int64_t count_computing_nodes(const GraphRecord& graph) {
  return std::ranges::count_if(
      graph.nodes, [&](const capture::NodeRecord& node) { return computes_values(graph, node); });
}

bool correspond(const GraphRecord& a, const GraphRecord& b, std::span<const int> partners) {
  const std::int64_t paired = std::ssize(partners) - std::ranges::count(partners, none);
  return 2 * paired >= std::max(count_computing_nodes(a), count_computing_nodes(b));
}

std::vector<int> align(const GraphRecord& a, const GraphRecord& b) {
  Aligner aligner(a, b);
  std::vector<int> partners(a.nodes.size(), none);
  for (int node = 0; node < std::ssize(a.nodes); ++node) {
    if (computes_values(a, a.nodes[node])) partners[node] = aligner.pair(node);
  }
  return partners;
}

}  // namespace einloom::inspect

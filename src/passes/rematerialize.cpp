#include "passes/rematerialize.h"

#include <algorithm>
#include <limits>
#include <map>

#include "passes/simplify.h"

namespace einloom {
namespace {

using namespace ir;

constexpr NodeId never = std::numeric_limits<NodeId>::max();
// A wait is long if this many products and composites run during it.
constexpr int long_wait = 8;
// How many elementwise ops may lie between a result and the operands that are kept.
constexpr int deepest_chain = 4;

class Rematerialization {
 public:
  explicit Rematerialization(const Graph& graph)
      : graph_(graph),
        uses_(graph.nodes.size()),
        resumes_(graph.nodes.size(), never),
        repeated_(graph.nodes.size()) {
    int heavy = 0;
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      const Node& node = graph.nodes[id];
      heavy_before_.push_back(heavy);
      heavy += node.op == Op::matmul || is_composite(node.op);
      owners_.push_back(only_rearranges(node.op) ? owners_[node.inputs[0].node] : id);
      if (only_rearranges(node.op)) continue;
      for (Value input : node.inputs) uses_[owners_[input.node]].push_back(id);
    }
    for (Value root : graph.roots()) uses_[owners_[root.node]].push_back(never);
  }

  /// Picks the results to compute again, and gives their bytes.
  std::size_t choose() {
    std::size_t saving = 0;
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const NodeId resumes = graph_.nodes[id].op == Op::scalar ? end_of_long_wait(id) : never;
      const std::size_t bytes = graph_.nodes[id].type().bytes();
      std::vector<NodeId> chain;
      if (resumes == never || !can_repeat(id, {resumes, bytes / 16}, deepest_chain, chain))
        continue;
      for (NodeId link : chain) repeated_[link] = true;
      resumes_[id] = resumes;
      saving += bytes;
    }
    return saving;
  }

  Graph rewrite() {
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      Node node = graph_.nodes[id];
      for (Value& input : node.inputs) {
        const bool is_late = !only_rearranges(node.op) && id >= resumes_[owners_[input.node]];
        input = is_late ? again(input) : moved(input);
      }
      places_.push_back(append(std::move(node)).node);
    }
    result_.adopt_interface(graph_, [&](Value old) { return moved(old); });
    return without_unused_nodes(result_);
  }

 private:
  /// When a result is needed again, and up to what size keeping an operand for it does not count.
  struct Occasion {
    NodeId at;
    std::size_t negligible;
  };

  NodeId end_of_long_wait(NodeId id) const {
    if (uses_[id].empty() || uses_[id].back() == never) return never;
    const auto last_early = std::ranges::adjacent_find(uses_[id], [&](NodeId early, NodeId late) {
      return heavy_before_[late] - heavy_before_[early] >= long_wait;
    });
    return last_early == uses_[id].end() ? never : *std::next(last_early);
  }

  /// Adds the nodes that must run again to `chain`.
  bool can_repeat(NodeId id, Occasion occasion, int depth, std::vector<NodeId>& chain) const {
    if (graph_.nodes[id].op != Op::scalar || depth == 0) return false;
    chain.push_back(id);
    return std::ranges::all_of(graph_.nodes[id].inputs, [&](Value input) {
      const NodeId owner = owners_[input.node];
      const Node& node = graph_.nodes[owner];
      const bool is_small = node.results.size() == 1 && node.type().bytes() <= occasion.negligible;
      return node.inputs.empty() || is_small || uses_[owner].back() >= occasion.at ||
             can_repeat(owner, occasion, depth - 1, chain);
    });
  }

  Value moved(Value old) const { return {places_[old.node], old.result}; }

  Value append(Node node) {
    result_.nodes.push_back(std::move(node));
    return {static_cast<NodeId>(result_.nodes.size()) - 1};
  }

  Value again(Value old) {
    const auto known = copies_.find({old.node, old.result});
    if (known != copies_.end()) return known->second;
    Node node = graph_.producer(old);
    if (node.op == Op::literal) return moved(old);
    if (repeated_[owners_[old.node]]) {
      for (Value& input : node.inputs) input = again(input);
    } else {
      node = {Op::barrier, {moved(old)}, {}, {graph_.type(old)}, node.origin};
    }
    return copies_[{old.node, old.result}] = append(std::move(node));
  }

  const Graph& graph_;
  // For each node:
  std::vector<NodeId> owners_;             // itself, or the node that it is a view of
  std::vector<std::vector<NodeId>> uses_;  // of an owner, in order; a root's end in `never`
  std::vector<int> heavy_before_;
  std::vector<NodeId> resumes_;  // from where on its readers get a copy
  std::vector<bool> repeated_;   // whether a copy that needs it computes it too
  std::vector<NodeId> places_;   // in the result

  Graph result_;
  std::map<std::pair<NodeId, int>, Value> copies_;
};

}  // namespace

Graph rematerialize(Graph graph, std::size_t least_saving) {
  Rematerialization pass(graph);
  if (pass.choose() < least_saving) return graph;
  return pass.rewrite();
}

}  // namespace einloom

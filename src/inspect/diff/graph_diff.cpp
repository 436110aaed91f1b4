#include "inspect/diff/graph_diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "inspect/diff/alignment.h"
#include "inspect/diff/ancestry.h"

namespace einloom::inspect {
namespace {

using capture::none;

/// One graph, and what has become of its tensors.
struct Side {
  explicit Side(RunGraph graph)
      : run(std::move(graph)),
        compared(run.graph.tensors.size()),
        astray(run.graph.tensors.size()) {}

  /// Whether a node reads the result of an op that the other graph lacks. With `only_astray`, of
  /// one that in turn was computed from a difference.
  bool reads_unpaired(int node, bool only_astray) const {
    return std::ranges::any_of(run.result(node).sources, [&](int source) {
      const int root = source == none ? none : run.roots[source];
      return root != none && run.graph.tensors[root].op != "NONE" && !compared[root] &&
             (astray[root] || !only_astray);
    });
  }

  void advance_to(int node) {
    for (; passed < node; ++passed) {
      if (compared[run.tensor_of(passed)]) continue;
      astray[run.tensor_of(passed)] = std::ranges::any_of(
          run.result(passed).sources,
          [&](int source) { return source != none && astray[original_of(run.graph, source)]; });
    }
  }

  void mark(int node, bool differs) {
    compared[run.tensor_of(node)] = true;
    astray[run.tensor_of(node)] = differs;
  }

  /// The results that were not compared, and from which nothing that was compared was computed.
  /// A write to a cache shows in what reads it.
  std::vector<int> loose_ends() const {
    const std::vector<bool> covered = with_ancestors(run.graph, compared);
    std::vector<int> nodes;
    for (int node = 0; node < std::ssize(run.graph.nodes); ++node) {
      const int owner = run.result(node).view_source;
      const bool writes_cache = owner != none && run.graph.tensors[owner].op == "NONE" &&
                                node + 1 < std::ssize(run.graph.nodes);
      if (computes_values(run.graph, run.graph.nodes[node]) && !covered[run.tensor_of(node)] &&
          !writes_cache) {
        nodes.push_back(node);
      }
    }
    return nodes;
  }

  RunGraph run;
  std::vector<bool> compared;
  /// The tensors that differ, and those that were computed from one and not compared.
  std::vector<bool> astray;
  int passed = 0;
};

class GraphDiff {
 public:
  GraphDiff(RunGraph a, RunGraph b, PairJudge& judge, DiffReport& report)
      : a_(std::move(a)), b_(std::move(b)), judge_(judge), report_(report) {}

  std::vector<LayerError> run() && {
    const std::vector<int> partners = align(a_.run.graph, b_.run.graph);
    if (correspond(a_.run.graph, b_.run.graph, partners)) {
      for (int node = 0; node < std::ssize(partners); ++node) {
        if (partners[node] != none) compare(node, partners[node]);
      }
      note_loose_ends(a_, 'A');
      note_loose_ends(b_, 'B');
    } else {
      leave_unjudged(fmt::format(
          "graph {} of A and graph {} of B have too few ops in common. Did both runs have the same "
          "model, input and batch size?",
          a_.run.graph.number, b_.run.graph.number));
    }
    report_.unpaired[0] += count_computing_nodes(a_.run.graph) - std::ssize(judgements_);
    report_.unpaired[1] += count_computing_nodes(b_.run.graph) - std::ssize(judgements_);
    for (const Judgement& judgement : judgements_) publish(judgement);
    return std::move(table_.rows);
  }

 private:
  void compare(int node, int other) {
    a_.advance_to(node);
    b_.advance_to(other);
    Judgement judgement =
        is_decided_
            ? Judgement{node, other, judge_.distance(a_.run.output(node), b_.run.output(other))}
            : judge_.judge(a_.run, node, b_.run, other);
    if (!judgement.distance && !judgement.differs) return;
    if (!is_decided_) follow_detours(judgement);
    a_.mark(node, judgement.differs);
    b_.mark(other, judgement.differs);
    judgements_.push_back(std::move(judgement));
  }

  // Unrelated values that come out of ops that only one graph has may be a detour: llama.cpp
  // rotates what it puts in a quantized cache, and later turns the result back. They are forgotten
  // if the runs are alike again straight after more such ops. Any other difference is final.
  void follow_detours(const Judgement& judgement) {
    const auto reads_unpaired = [&](bool only_astray) {
      return a_.reads_unpaired(judgement.node, only_astray) ||
             b_.reads_unpaired(judgement.other, only_astray);
    };
    const double error = judgement.distance ? judgement.distance->error() : INFINITY;
    if (detour_start_ && error <= unrelated_error && reads_unpaired(true)) {
      const auto differing = std::ranges::remove_if(judgements_.begin() + *detour_start_,
                                                    judgements_.end(), &Judgement::differs);
      judgements_.erase(differing.begin(), differing.end());
      detour_start_.reset();
    }
    if (!judgement.differs) return;
    const bool is_unrelated = error > unrelated_error && std::isfinite(error);
    is_decided_ = !is_unrelated || !(detour_start_ || reads_unpaired(false));
    if (detour_start_) return;
    detour_start_ = judgements_.size();
    has_suspects_ = a_.reads_unpaired(judgement.node, false);
  }

  void publish(const Judgement& judgement) {
    const capture::GraphRecord& graph = a_.run.graph;
    Pair pair{.node = describe(graph, judgement.node),
              .other = describe(b_.run.graph, judgement.other),
              .allowed = judgement.allowed,
              .reasons = judgement.reasons};
    if (judgement.distance) pair.set_distance(*judgement.distance, a_.run.result(judgement.node));
    const bool is_first_difference = judgement.differs && !report_.first_different;
    if (is_first_difference) {
      report_.first_different = pair;
      if (has_suspects_) report_.suspects = find_suspects(graph, judgement.node, a_.compared);
    }
    if (judgement.follows_changed_choice && !report_.first_different && !has_changed_choice_) {
      has_changed_choice_ = true;
      leave_unjudged(fmt::format(
          "in graph {}, noise changed the indices that node {} ({}) reads, as when a router picks "
          "other experts. What follows from them cannot be judged",
          graph.number, judgement.node, pair.node.op));
    }
    if (!pair.distance) return;
    report_.add(pair);
    if (!pair.distance->integers || is_first_difference) {
      table_.add(graph, judgement.node, pair.error(), is_first_difference);
    }
  }

  void leave_unjudged(std::string note, std::int64_t count = 1) {
    report_.unjudged += count;
    report_.notes.push_back(std::move(note));
  }

  void note_loose_ends(const Side& side, char name) {
    const std::vector<int> loose = side.loose_ends();
    if (loose.empty()) return;
    leave_unjudged(
        fmt::format(
            "in graph {} of {}, {} results lack a counterpart or a value, from node {} ({}) on",
            side.run.graph.number, name, loose.size(), loose[0],
            op_description(side.run.result(loose[0]))),
        std::ssize(loose));
  }

  Side a_, b_;
  PairJudge& judge_;
  DiffReport& report_;
  std::vector<Judgement> judgements_;
  /// The first judgement that differs. It may yet be forgotten.
  std::optional<std::size_t> detour_start_;
  /// A difference is final, so the rest are only measured.
  bool is_decided_ = false;
  /// The first difference reads the results of ops that only `a_` has.
  bool has_suspects_ = false;
  bool has_changed_choice_ = false;
  LayerTable table_;
};

}  // namespace

std::vector<LayerError> diff_graphs(RunGraph a, RunGraph b, PairJudge& judge, DiffReport& report) {
  return GraphDiff(std::move(a), std::move(b), judge, report).run();
}

}  // namespace einloom::inspect

#include "inspect/diff/graph_diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "inspect/diff/alignment.h"
#include "inspect/diff/ancestry.h"

namespace einloom::inspect {
namespace {

using capture::none;

double error_of(const Judgement& judgement) {
  return judgement.distance ? judgement.distance->error() : INFINITY;
}

bool is_left_out(const capture::NodeRecord& node) {
  return node.state == capture::NodeState::left_out;
}

std::int64_t count_recorded_nodes(const capture::GraphRecord& graph) {
  return std::ranges::count_if(graph.nodes, [&](const capture::NodeRecord& node) {
    return computes_values(graph, node) && !is_left_out(node);
  });
}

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

  bool reads_astray(int node) const {
    return std::ranges::any_of(run.result(node).sources, [&](int source) {
      return source != none && astray[original_of(run.graph, source)];
    });
  }

  /// For each tensor, whether a node was computed from it through tensors that are all astray.
  std::vector<bool> astray_before(int node) const {
    std::vector<bool> marked(astray.size()), barriers = astray;
    marked[run.tensor_of(node)] = true;
    barriers.flip();
    return with_ancestors(run.graph, std::move(marked), barriers);
  }

  void advance_to(int node) {
    for (; passed < node; ++passed) {
      if (!compared[run.tensor_of(passed)]) astray[run.tensor_of(passed)] = reads_astray(passed);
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
          !writes_cache && !is_left_out(run.graph.nodes[node])) {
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
    report_.unpaired[0] += count_recorded_nodes(a_.run.graph) - std::ssize(judgements_);
    report_.unpaired[1] += count_recorded_nodes(b_.run.graph) - std::ssize(judgements_);
    report_.rounding = std::max(
        {report_.rounding, a_.run.noise.coarsest_rounding(), b_.run.noise.coarsest_rounding()});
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

  /// Whether the graphs spell this step differently. With `only_astray`, ops that only one has
  /// count only if they were computed from a difference.
  bool is_respelled(const Judgement& judgement, bool only_astray) const {
    const capture::TensorRecord& ours = a_.run.result(judgement.node);
    const capture::TensorRecord& theirs = b_.run.result(judgement.other);
    return reads_unpaired(judgement, only_astray) ||
           op_description(ours) != op_description(theirs) || ours.op_params != theirs.op_params;
  }

  bool reads_unpaired(const Judgement& judgement, bool only_astray) const {
    return a_.reads_unpaired(judgement.node, only_astray) ||
           b_.reads_unpaired(judgement.other, only_astray);
  }

  // One change may undo another, as when a scale moves from the queries into the softmax. The
  // differences on the way are forgotten if their error vanishes at the second change. One that
  // only fades, as in a sum with larger values, stays.
  void forget_undone(const Judgement& judgement) {
    if (judgement.differs || !a_.reads_astray(judgement.node) || !is_respelled(judgement, true)) {
      return;
    }
    const std::vector<bool> leads_here = a_.astray_before(judgement.node);
    const auto is_on_the_way = [&](const Judgement& earlier) {
      return earlier.differs && leads_here[a_.run.tensor_of(earlier.node)];
    };
    const auto last = std::find_if(judgements_.rbegin(), judgements_.rend(), is_on_the_way);
    if (last == judgements_.rend() || error_of(judgement) >= vanished_share * error_of(*last)) {
      return;
    }
    std::erase_if(judgements_, is_on_the_way);
  }

  // Unrelated values that come out of ops that only one graph has may be a detour: llama.cpp
  // rotates what it puts in a quantized cache, and later turns the result back. They are forgotten
  // if the runs are alike again straight after more such ops.
  void follow_detours(const Judgement& judgement) {
    const double error = error_of(judgement);
    if (detour_start_ && error <= unrelated_error && reads_unpaired(judgement, true)) {
      std::erase_if(judgements_, [&](const Judgement& earlier) {
        return earlier.differs && earlier.node >= *detour_start_;
      });
      detour_start_.reset();
    }
    forget_undone(judgement);
    if (!judgement.differs) return;
    const bool may_be_undone =
        detour_start_ || a_.reads_astray(judgement.node) || is_respelled(judgement, false);
    is_decided_ = !may_be_undone || !std::isfinite(error);
    if (error <= unrelated_error) {
      detour_start_.reset();
    } else if (!detour_start_ && reads_unpaired(judgement, false)) {
      detour_start_ = judgement.node;
    }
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
      report_.from_left_out = judgement.from_left_out;
      if (!judgement.from_left_out && a_.reads_unpaired(judgement.node, false)) {
        report_.suspects = find_suspects(graph, judgement.node, a_.compared);
      }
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
    const std::string partial = fmt::format("{} was recorded only for some layers or ops", name);
    report_.is_partial |= side.run.is_partial;
    if (side.run.is_partial && std::ranges::count(report_.notes, partial) == 0)
      report_.notes.push_back(partial);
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
  /// The node of A from which the differences may be a detour.
  std::optional<int> detour_start_;
  /// A difference is final, so the rest are only measured.
  bool is_decided_ = false;
  bool has_changed_choice_ = false;
  LayerTable table_;
};

}  // namespace

std::vector<LayerError> diff_graphs(RunGraph a, RunGraph b, PairJudge& judge, DiffReport& report) {
  return GraphDiff(std::move(a), std::move(b), judge, report).run();
}

}  // namespace einloom::inspect

// Whether noise explains the error of a pair of nodes.
#pragma once

#include <map>

#include "inspect/diff/distance.h"
#include "inspect/diff/noise.h"

namespace einloom::inspect {

/// One graph of one capture.
struct RunGraph {
  RunGraph(const capture::Reader& file, const capture::GraphRecord& record, double carried);

  int tensor_of(int node) const { return graph.nodes[node].tensor; }
  const capture::TensorRecord& result(int node) const { return graph.tensors[tensor_of(node)]; }
  RecordedValue output(int node) const { return {reader, result(node), graph.nodes[node].output}; }
  RecordedValue input(int node, std::size_t index) const;

  const capture::Reader& reader;
  const capture::GraphRecord& graph;
  /// As `find_roots` gives them.
  std::vector<int> roots;
  Noise noise;
  /// By tensor: whether the recording left out the node that made it.
  std::vector<bool> left_out;
  bool is_partial = false;
};

struct Judgement {
  int node = 0, other = 0;
  /// Absent if a value is.
  std::optional<Distance> distance;
  double allowed = 0;
  /// It reads indices that noise has changed, so any finite result is allowed.
  bool follows_changed_choice = false;
  bool differs = false;
  /// The difference is in an input that a partial recording does not show the making of.
  bool from_left_out = false;
  /// For a difference, what is known of its cause.
  std::vector<std::string> reasons;
};

/// Lasts from one pair of graphs to the next.
class PairJudge {
 public:
  /// `missed_graphs` says that graphs ran before the first to be compared, with unknown noise.
  PairJudge(std::optional<double> tolerance, bool missed_graphs)
      : tolerance_(tolerance), missed_graphs_(missed_graphs) {}

  /// Call it in the order of `a`'s nodes. An error that it accepts becomes noise in both graphs.
  Judgement judge(RunGraph& a, int node, RunGraph& b, int other);
  /// Absent unless both can be read and have one shape.
  std::optional<Distance> distance(const RecordedValue& a, const RecordedValue& b);

  /// The noise that the graphs so far may have left in caches and inputs.
  double carried() const { return carried_; }

 private:
  struct Inputs;

  Inputs compare_inputs(const RunGraph& a, int node, const RunGraph& b, int other);
  double allowed_in_input(const RunGraph& a, int ours, const RunGraph& b, int theirs) const;

  std::optional<double> tolerance_;
  bool missed_graphs_;
  double carried_ = 0;
  /// Weights return in every graph, and each result as the input of the next op. By the ids and
  /// the layouts of two values.
  std::map<std::vector<std::int64_t>, Distance> known_distances_;
};

}  // namespace einloom::inspect

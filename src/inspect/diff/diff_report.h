// What `diff` found.
#pragma once

#include "inspect/diff/distance.h"
#include "inspect/report.h"

namespace einloom::inspect {

/// A tensor that another framework saved.
struct Activation {
  std::string name;
  /// As "f32[1 7 768]", outermost axis first.
  std::string type;
  /// How the node's elements are arranged in it, as "permuted". Empty if in the same order.
  std::string layout;
};

/// A node, and the node or the activation that it was compared with.
struct Pair {
  Finding node;
  std::optional<Finding> other;
  std::optional<Activation> activation;
  /// Absent if the two have no values to compare.
  std::optional<Distance> distance;
  /// Where in the node `distance->worst` lies.
  Index worst_place{};
  double allowed = 0;
  /// For a difference, what is known of its cause, each a sentence.
  std::vector<std::string> reasons;

  double error() const { return distance ? distance->error() : 0; }
  void set_distance(const Distance& measured, const capture::TensorRecord& tensor);
};

/// The pairs of one layer, or of a run of nodes that are in none.
struct LayerError {
  std::int64_t graph = 0;
  /// As "layer 3". Empty outside the layers.
  std::string name;
  int first_node = 0, last_node = 0;
  std::int64_t pairs = 0;
  double largest = 0, last = 0;
  bool holds_difference = false;
};

/// Collects the errors of a graph's pairs, in order.
class LayerTable {
 public:
  void add(const capture::GraphRecord& graph, int node, double error, bool is_first_difference);

  std::vector<LayerError> rows;
};

/// A line of code whose ops lie between the last agreement and the first difference.
struct Suspect {
  std::string site, group;
  std::vector<std::string> ops;
};

/// The nodes that `node` was computed from since the tensors that are `verified`, and itself.
std::vector<Suspect> find_suspects(const capture::GraphRecord& graph, int node,
                                   const std::vector<bool>& verified);

struct DiffReport {
  bool against_activations = false;
  std::int64_t graphs = 0;
  /// The pairs that were compared, and those of them with equal values.
  std::int64_t pairs = 0, identical = 0;
  /// The nodes or activations of each side that have no counterpart. Most are harmless.
  std::array<std::int64_t, 2> unpaired{};
  /// The results and graphs that nothing vouches for.
  std::int64_t unjudged = 0;
  /// As `Noise::coarsest_rounding`, over both sides.
  double rounding = 0;

  /// The first pair that is not identical, and the worst of those that agree.
  std::optional<Pair> first_inexact, largest;
  /// The last pair that agrees before `first_different`, or of all.
  std::optional<Pair> last_agreeing;
  std::optional<Pair> first_different;
  /// Whether `first_different` only passes on what came from outside the recorded selection.
  bool from_left_out = false;
  /// Whether a recording left out some nodes of the graphs that were compared.
  bool is_partial = false;
  /// Whether the runs had other builds or back ends, whose fusions no capture shows, and the
  /// commands that test those.
  bool may_fuse_differently = false;
  std::vector<std::string> fusion_commands;
  std::vector<Suspect> suspects;
  std::vector<LayerError> layers;
  std::vector<std::string> notes;

  /// Counts a pair that has a distance. It agrees unless `first_different` is set.
  void add(const Pair& pair);
  /// Withdraws an agreement if the noise would hide any jump, or is more than `rounding` explains.
  void check_noise();
  /// 0 if they agree, 1 if they differ, and 3 if no difference was found but some was not judged.
  int exit_status() const;
};

/// For a terminal: control characters from the files are escaped.
std::string to_text(const DiffReport& report);

}  // namespace einloom::inspect

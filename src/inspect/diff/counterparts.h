// Finding the node that holds an activation, by shape and value alone.
#pragma once

#include <map>

#include "inspect/diff/dataflow.h"
#include "inspect/diff/distance.h"
#include "inspect/diff/layouts.h"
#include "inspect/diff/pair_map.h"
#include "storage/safetensors.h"

namespace einloom::inspect {

/// A value of a capture that has the size of some activation.
struct Candidate {
  std::int64_t graph = 0;
  /// The node that made it. For a leaf, the first that reads it.
  int node = 0;
  int tensor = 0;
  /// In the `Dataflow`.
  int index = 0;
  capture::TensorRecord record;
  capture::ValueId value = capture::no_value;
  /// The elements at a few positions that depend only on their count.
  std::vector<float> samples;

  std::pair<std::int64_t, int> position() const { return {graph, node}; }
};

struct Counterpart {
  const Candidate* candidate = nullptr;
  Layout::Kind layout = Layout::Kind::plain;
  /// With the capture as its first side.
  Distance distance;
  /// If the node has the activation's shape but fits best in another order: the distance as it is.
  std::optional<Distance> in_order;
};

class CounterpartFinder {
 public:
  /// Reads each candidate once, and keeps only its samples.
  CounterpartFinder(const capture::Reader& reader, std::span<const std::int64_t> graphs,
                    const Dataflow& flow, std::span<const SafetensorsEntry> activations);

  /// The candidate with the least error, if any is related. Call it in order of execution: it
  /// searches around the last that it found.
  std::optional<Counterpart> find(const SafetensorsEntry& activation);
  /// The best of those that a rule names, however unlike. Throws if it names none.
  Counterpart find(const SafetensorsEntry& activation, const MapRule& rule) const;
  /// The tensor at that index of the `Dataflow` as it is, if it has a value of the same size.
  std::optional<Counterpart> compare(const SafetensorsEntry& activation, int index) const;

  /// Whether some activation, or its last row, has that many elements.
  bool seeks(std::int64_t count) const { return by_count_.contains(count); }
  /// All that have that many elements, in order of execution.
  std::span<const Candidate> with_count(std::int64_t count) const;

 private:
  struct Search {
    double largest_error = unrelated_error;
    /// Whether a node that has the activation's shape may hold it in another order.
    bool reorders_same_shape = true;
  };

  void add_graph(const capture::GraphRecord& graph);
  std::optional<Counterpart> best_of(const SafetensorsEntry& activation,
                                     std::span<const Candidate* const> candidates,
                                     const Search& search) const;
  std::optional<Counterpart> plainest_of(const SafetensorsEntry& activation,
                                         std::span<const Candidate* const> candidates) const;
  Counterpart as_handed_out(const SafetensorsEntry& activation, const Counterpart& found) const;

  const capture::Reader& reader_;
  const Dataflow& flow_;
  std::map<std::int64_t, std::vector<Candidate>> by_count_;
  /// The graph and the node of the last counterpart.
  std::pair<std::int64_t, int> cursor_;
};

/// Where a tensor of that many elements is sampled, in ascending order.
Shape sample_positions(std::int64_t count);

bool holds_integers(const SafetensorsEntry& activation);

/// Without the axes of size 1.
Shape essential_shape(const SafetensorsEntry& activation);

/// Whether its elements from `start` on are all 0, all 1, all NaN or the like. So are a dead
/// channel and many a mask, which makes a node with the same values no evidence.
bool is_blank(const SafetensorsEntry& activation, std::int64_t start = 0);

/// As "f32[1 7 768]".
std::string type_text(const SafetensorsEntry& activation);

}  // namespace einloom::inspect

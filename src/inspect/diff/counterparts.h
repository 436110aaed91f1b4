// Finding the node that holds an activation, by shape and value alone.
#pragma once

#include <map>

#include "inspect/diff/distance.h"
#include "inspect/diff/pair_map.h"
#include "storage/safetensors.h"

namespace einloom::inspect {

/// A value of a capture that has the size of some activation.
struct Candidate {
  std::int64_t graph = 0;
  /// The node that made it. For a leaf, the first that reads it.
  int node = 0;
  int tensor = 0;
  capture::TensorRecord record;
  capture::ValueId value = capture::no_value;
  /// The elements at a few positions that depend only on their count.
  std::vector<float> samples;

  std::pair<std::int64_t, int> position() const { return {graph, node}; }
};

struct Counterpart {
  const Candidate* candidate = nullptr;
  /// As `Layout::description`.
  std::string_view layout;
  /// With the capture as its first side.
  Distance distance;
};

class CounterpartFinder {
 public:
  /// Reads each candidate once, and keeps only its samples.
  CounterpartFinder(const capture::Reader& reader, std::span<const std::int64_t> graphs,
                    std::span<const SafetensorsEntry> activations);

  /// The candidate with the least error, if any is related. Call it in order of execution: it
  /// searches around the last that it found.
  std::optional<Counterpart> find(const SafetensorsEntry& activation);
  /// The best of those that a rule names, however unlike. Throws if it names none.
  Counterpart find(const SafetensorsEntry& activation, const MapRule& rule) const;

  /// All that have that many elements, in order of execution.
  std::span<const Candidate> with_count(std::int64_t count) const;

 private:
  void add_graph(const capture::GraphRecord& graph);
  std::optional<Counterpart> best_of(const SafetensorsEntry& activation,
                                     std::span<const Candidate* const> candidates,
                                     double largest_error) const;

  const capture::Reader& reader_;
  std::map<std::int64_t, std::vector<Candidate>> by_count_;
  /// The graph and the node of the last counterpart.
  std::pair<std::int64_t, int> cursor_;
};

bool holds_integers(const SafetensorsEntry& activation);

/// As "f32[1 7 768]".
std::string type_text(const SafetensorsEntry& activation);

}  // namespace einloom::inspect

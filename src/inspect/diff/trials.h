// Pairing each activation with a node, and deciding which of the pairs count.
#pragma once

#include "inspect/diff/counterparts.h"

namespace einloom::inspect {

/// An activation, and what became of it.
struct Trial {
  const SafetensorsEntry* activation = nullptr;
  std::optional<Counterpart> counterpart;
  bool is_mapped = false;
  /// Whether nodes were searched for it. They are not if it `is_blank`.
  bool is_evidence = true;
  double allowed = 0;
  /// As `Noise::coarsest_rounding`, at the counterpart.
  double rounding = 0;
  /// If the node has the activation's shape and its values in another order: their layout.
  std::optional<Layout::Kind> scrambled_as;

  double error() const { return counterpart->distance.error(); }
  bool agrees() const { return counterpart && error() <= allowed; }
  const Candidate& candidate() const { return *counterpart->candidate; }
  /// The node's index in the `Dataflow`.
  int index() const { return candidate().index; }
};

/// One for each activation that the rules do not leave out, in order. A trial keeps a counterpart
/// that differs only if nothing shows that the two are alike by chance.
std::vector<Trial> run_trials(const capture::Reader& reader, const Dataflow& flow,
                              CounterpartFinder& finder,
                              std::span<const SafetensorsEntry> activations,
                              std::span<const MapRule> rules, std::optional<double> tolerance);

}  // namespace einloom::inspect

// A file in which the user pairs activations with nodes.
#pragma once

#include <optional>

#include "storage/safetensors.h"

namespace einloom::inspect {

/// One line: `ACTIVATION = NODE`.
struct MapRule {
  /// As "pairs.txt:3".
  std::string place;
  /// A name, in which `*` and `?` are wild.
  std::string activation;
  /// As typed: "-", "12", "1:12" or a node's name.
  std::string target;

  bool ignores() const { return target == "-"; }
  /// `key` is an activation's name, with or without the number before it.
  bool covers(const std::string& key) const;
  bool accepts(std::int64_t graph, int node, const std::string& name) const;
};

/// The first rule that covers an activation applies to it. Throws for one that applies to none.
std::vector<MapRule> read_map(const std::string& path,
                              std::span<const SafetensorsEntry> activations);

/// The number that orders an activation, as 12 in "0012:h.0.mlp".
std::optional<std::int64_t> order_of(std::string_view key);

}  // namespace einloom::inspect

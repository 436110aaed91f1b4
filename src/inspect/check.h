// Judging every node of a capture alone, on its own recorded inputs.
#pragma once

#include <functional>

#include "inspect/report.h"

namespace einloom::inspect {

struct Progress {
  std::size_t graph = 0, graphs = 0;
  std::size_t node = 0, nodes = 0;
};

/// What became of one node, computed alone.
struct Verdict {
  enum class Kind : std::uint8_t { right, wrong, unchecked };

  Kind kind = Kind::right;
  /// Has a `reason` unless the node is right, and a `comparison` if its values were compared.
  Finding finding;
  /// How long the device took, if one computed the node. Transfers are not counted.
  std::optional<double> replay_seconds;
};

struct CheckOptions {
  /// As "ggml:Vulkan0", to judge what that device computes. Empty to judge the recorded values.
  std::string device;
  /// The graphs to check, as "3", "3-5" or "3-". Empty for all.
  std::string graphs;
  /// The command for a `Replayer`.
  std::vector<std::string> replay_server;
  /// Called before each node.
  std::function<void(const Progress&)> on_progress;
  /// Called for each node that the program did not skip, in order, on the caller's thread.
  std::function<void(const Verdict&)> on_verdict;
};

/// Holds a few nodes in memory at a time. Throws for a damaged capture, an unknown device or a
/// graph that was not recorded.
Report check(const std::string& path, const CheckOptions& options);

}  // namespace einloom::inspect

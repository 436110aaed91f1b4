// Replaying a graph whole, to find the faults that no node has alone.
#pragma once

#include "inspect/runs/examiner.h"

namespace einloom::inspect {

struct SearchOptions {
  /// A graph whose tensors take more is replayed in several runs.
  std::int64_t most_bytes = 0;
  /// Called before each replay, with the number of its first node.
  std::function<void(int node)> on_replay;
};

struct Coverage {
  /// How many computing nodes ran together.
  std::int64_t nodes = 0;
  /// Why others did not, or a graph was divided.
  std::vector<std::string> obstacles;
};

struct Searched {
  /// Each is a shortest run of nodes that fails.
  std::vector<Case> cases;
  Coverage coverage;
};

/// Replays each stretch of `graph` whose nodes are `right` alone, fused and not, in the recorded
/// layout and with no reuse.
///
/// A chain of ops amplifies rounding, so no result is compared with the recorded one. Without
/// reuse, all that fusion writes is still there, and is judged. With reuse it is not; but then the
/// outputs should have the same bits as without, and the shortest runs where they do not are
/// judged.
Searched search_whole_graph(const capture::Reader& reader, const capture::GraphRecord& graph,
                            const std::vector<bool>& right, Examiner& examiner,
                            const SearchOptions& options);

}  // namespace einloom::inspect

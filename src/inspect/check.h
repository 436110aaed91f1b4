// Judging every node of a capture alone, on its own recorded inputs, and on a device also together
// with its neighbours.
#pragma once

#include <functional>

#include "capture/reader.h"
#include "capture/selection.h"
#include "inspect/report.h"

namespace einloom::inspect {

struct Progress {
  std::size_t graph = 0, graphs = 0;
  std::size_t node = 0, nodes = 0;
  /// Whether each node has been judged alone, and the graph is now replayed whole.
  bool is_whole = false;
};

/// What became of one node.
struct Verdict {
  enum class Kind : std::uint8_t { right, wrong, unchecked };

  Kind kind = Kind::right;
  /// Has a `reason` unless the node is right, and a `comparison` if its values were compared.
  Finding finding;
  /// How long the device took, if one computed the node alone. Transfers are not counted.
  std::optional<double> replay_seconds;
};

struct CheckOptions {
  /// As "ggml:Vulkan0", to judge what that device computes. Empty to judge the recorded values.
  std::string device;
  /// The graphs to check, as "3", "3-5", "3-" or "last". Empty for all.
  std::string graphs;
  /// The nodes to check.
  capture::Selection selection;
  /// The command for a `Replayer`.
  std::vector<std::string> replay_server;
  /// The argument of --ggml, which `replay_server` follows. Empty if the user chose none.
  std::string ggml;
  /// With a device: replay each node only alone, and no whole graphs.
  bool alone = false;
  /// The seconds after which a replay hangs.
  double time_limit = 600;
  /// A graph whose tensors take more is replayed in several runs.
  std::int64_t most_mebibytes = 2048;
  /// Check no graph after the first that has a wrong node.
  bool stops_early = false;
  /// Called before each node.
  std::function<void(const Progress&)> on_progress;
  /// Called for each chosen node that the program did not skip, in order, on the caller's thread.
  std::function<void(const Verdict&)> on_verdict;
};

/// As "Vulkan0" for "ggml:Vulkan0". Throws for a device that is not ggml's.
std::string backend_name(const std::string& device);

/// Whether a replay of `graph` says something about the user's ggml: they have chosen one, or
/// einloom's own made the graph.
bool has_chosen_ggml(const capture::Reader& reader, const capture::GraphRecord& graph,
                     const CheckOptions& options);
/// Throws unless it does, with the argument to add.
void require_chosen_ggml(const capture::Reader& reader, const capture::GraphRecord& graph,
                         const CheckOptions& options);

/// Holds a few nodes in memory at a time, and a device up to a graph. Throws for a damaged capture,
/// an unknown device, a graph that was not recorded, or a selection without a node.
Report check(const std::string& path, const CheckOptions& options);

}  // namespace einloom::inspect

// How long each node of a graph takes when it is replayed alone.
#pragma once

#include <set>

#include "capture/ranges.h"
#include "inspect/check.h"
#include "inspect/replay/replay.h"

namespace einloom::inspect::page {

/// Seconds for each node. None for a node that computes nothing or could not be replayed.
using Times = std::vector<std::optional<double>>;

class Stopwatch {
 public:
  /// Runs on `options.device`, or else on ggml's CPU back end. Throws if ggml has no such device.
  Stopwatch(const capture::Reader& reader, const CheckOptions& options);

  /// As "ggml:CPU".
  const std::string& device() const { return device_; }
  /// Throws if the graph is of another ggml, and the options choose none.
  Times time(const capture::GraphRecord& graph, capture::Range nodes = {});

 private:
  std::optional<double> time_node(const capture::GraphRecord& graph, int node);

  const capture::Reader& reader_;
  CheckOptions options_;
  std::string device_;
  Replayer replayer_;
  /// The kinds of node that have run. The first runs twice, since it may compile a kernel.
  std::set<std::string> warm_;
};

}  // namespace einloom::inspect::page

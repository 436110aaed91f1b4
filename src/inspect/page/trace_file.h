// Replay times in the JSON trace format that Perfetto opens.
#pragma once

#include "inspect/page/timing.h"
#include "storage/output.h"

namespace einloom::inspect::page {

/// Lays the nodes end to end, inside slices for their groups and graphs.
class TraceFile {
 public:
  /// `device` names the track.
  explicit TraceFile(const std::string& device);

  void add(const capture::GraphRecord& graph, const Times& times);
  std::string text() const;

 private:
  /// Ends the open slices that are not in `path`, and begins the rest of it.
  void enter(const std::vector<std::string>& path);

  std::string events_;
  std::vector<std::string> open_;
  std::int64_t nanoseconds_ = 0;
};

extern const OutputKind trace_output;

}  // namespace einloom::inspect::page

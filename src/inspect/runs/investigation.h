// What `check` does on a device once each node of a graph has been judged alone.
#pragma once

#include <set>

#include "inspect/check.h"
#include "inspect/runs/search.h"

namespace einloom::inspect {

/// Serves all graphs of a capture. `verdicts` are those of one graph's nodes, in order.
class Investigation {
 public:
  explicit Investigation(const capture::Reader& reader) : reader_(reader) {}

  /// Adds causes to the nodes that are wrong alone.
  void diagnose(const capture::GraphRecord& graph, std::span<Verdict> verdicts, Examiner& examiner);

  /// Overturns the verdicts of the nodes that are wrong only in company.
  Coverage search(const capture::GraphRecord& graph, std::span<Verdict> verdicts,
                  Examiner& examiner, const SearchOptions& options);

 private:
  void add_triggers(Finding& finding, const Case& known, Examiner& examiner);

  const capture::Reader& reader_;
  std::set<std::pair<std::string, Conditions>> diagnosed_;
};

}  // namespace einloom::inspect

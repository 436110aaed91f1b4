// Judging a run of nodes of which the device shows only some results.
#pragma once

#include "inspect/referee/referee.h"
#include "inspect/replay/excerpt.h"
#include "inspect/report.h"
#include "inspect/workers.h"

namespace einloom::inspect {

struct Failure {
  /// In the excerpt.
  int node = 0;
  Symptom symptom = Symptom::values;
  std::string reason;
  std::optional<Comparison> comparison;
};

/// What the audit took one node to read and write, and what it expected.
struct AuditedNode {
  int node = 0;
  /// As a capture stores them. Empty where the node reads nothing, or the value is not known.
  std::vector<Bytes> inputs;
  Bytes before, output;
  /// Empty if the node could not be judged.
  Expectation expectation;
};

/// What is known of a replay.
struct Evidence {
  /// The result of a computing node, if it is still there. Poison stands for what is not.
  std::function<std::optional<Bytes>(int node)> result;
  /// The back end of each node.
  std::vector<std::string> devices;
  /// Whether results that the excerpt does not keep may be unwritten.
  bool has_gaps = false;
  /// Whether later nodes are judged on the results shown. If not, what is expected of them holds
  /// for any right device.
  bool builds_on_results = true;
};

/// The wrong nodes, in order. Each is judged against float64 on the values that it read. Where the
/// device does not show those, the reference's stand in, and their rounding widens the tolerance. A
/// node is passed over if that is not possible, as after a sort of such values.
std::vector<Failure> audit(const Excerpt& excerpt, const Evidence& evidence, Workers& workers,
                           const std::function<void(AuditedNode)>& on_step = {});

}  // namespace einloom::inspect

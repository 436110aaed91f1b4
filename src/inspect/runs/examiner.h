// Experiments on a device: replaying an excerpt under some conditions, and judging the outcome.
#pragma once

#include "capture/digest.h"
#include "inspect/replay/replay.h"
#include "inspect/runs/audit.h"

namespace einloom::inspect {

/// An excerpt that fails.
struct Case {
  Excerpt excerpt;
  Conditions conditions;
  Failure failure;
};

/// What a changed excerpt does, compared with a failure of the original.
enum class Reaction : std::uint8_t { fails_alike, passes, inconclusive };

class Examiner {
 public:
  Examiner(Replayer& device, Workers& workers) : device_(device), workers_(workers) {}

  /// Judges every result that the replay leaves in memory. A crash or a hang is the failure of the
  /// last node. Throws `Unfit`.
  std::vector<Failure> judge_all(const Excerpt& excerpt, Conditions conditions);

  /// Judges only the results that the excerpt keeps, by what its inputs imply. Throws `Unfit`.
  std::vector<Failure> judge_outputs(const Excerpt& excerpt, Conditions conditions,
                                     const std::function<void(AuditedNode)>& on_step = {});

  /// Of the results that the excerpt keeps, without judging them. Empty after a crash or a hang.
  /// Throws `Unfit`.
  std::optional<capture::Digest> fingerprint(const Excerpt& excerpt, Conditions conditions);

  /// Replays `changed`, which has the nodes of `known` or some of them, in its conditions. If it
  /// fails alike, it takes the place of `known`.
  Reaction try_instead(Case& known, Excerpt changed);

  /// Whether `excerpt` can be replayed so, and is right.
  bool passes(const Excerpt& excerpt, Conditions conditions);

 private:
  std::vector<Failure> judge(const Excerpt& excerpt, Conditions conditions, bool outputs_only,
                             const std::function<void(AuditedNode)>& on_step);
  std::optional<Bytes> read_output(const Excerpt& excerpt, int node);

  Replayer& device_;
  Workers& workers_;
};

}  // namespace einloom::inspect

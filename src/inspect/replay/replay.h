// Replaying nodes in a child process, which ggml may abort, crash or hang.
#pragma once

#include <sys/types.h>

#include "inspect/replay/build.h"
#include "inspect/replay/excerpt.h"
#include "inspect/replay/protocol.h"
#include "inspect/report.h"

namespace einloom::inspect {

/// Says what is wrong with nodes that have no result to compare.
class Fault : public Error {
 public:
  Fault(Symptom symptom, const std::string& reason) : Error(reason), symptom(symptom) {}

  Symptom symptom;
};

/// The ggml that was asked has no device of that name.
class MissingDevice : public Unfit {
 public:
  using Unfit::Unfit;
};

struct Replayed {
  /// The back end that computed each node.
  std::vector<std::string> devices;
  double seconds = 0;
};

/// Starts the child, and again after a crash.
class Replayer {
 public:
  /// `server` is a command that calls `einloom_serve_replays` with the argument that is added to
  /// it. Throws `MissingDevice`. A replay that takes longer than `time_limit` seconds hangs.
  Replayer(std::vector<std::string> server, const std::string& device, double time_limit);
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  ~Replayer();

  /// As ggml names it.
  const std::string& device() const { return command_.back(); }
  const std::string& description() const { return description_; }
  const Build& build() const { return build_; }

  /// Throws `Unfit` if the device cannot run it, it has an unsafe index, or this version of ggml
  /// would misread it, and `Fault` if the child crashes or hangs.
  Replayed run(const Excerpt& excerpt, Conditions conditions);

  /// What the memory of a tensor holds after the last run. Throws `Fault`.
  Bytes read(int tensor);

 private:
  void start();
  /// Ends the child, and says how it ended.
  std::string stop();
  void limit_waiting(double seconds) const;
  /// Sends a request and waits for its answer.
  Bytes ask(protocol::Verb verb, std::int64_t argument, std::span<const std::byte> bytes = {});

  std::vector<std::string> command_;
  double time_limit_;
  Build build_;
  std::string description_;
  /// Than the ggml of the last run's capture.
  bool is_older_ = false;
  pid_t child_ = 0;
  int socket_ = -1;
  int messages_ = -1;  // a file in memory that takes what the child prints
};

}  // namespace einloom::inspect

// Replaying nodes in a child process, which ggml may abort or crash.
#pragma once

#include <sys/types.h>

#include "inspect/view.h"

namespace einloom::inspect {

/// What came of one node.
struct Replayed {
  enum class Outcome : std::uint8_t { computed, unfit, crashed };

  Outcome outcome = Outcome::computed;
  /// The back end that computed it, or else why none did.
  std::string text;
  Bytes bytes;
  double seconds = 0;
};

class Replayer {
 public:
  /// `server` is a command that calls `serve_replays` with the two arguments that are added to it.
  /// Throws if ggml has no device of that name.
  Replayer(std::vector<std::string> server, const std::string& capture, const std::string& device);
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  ~Replayer();

  /// Starts the child where needed, so again after a crash.
  Replayed run(std::int64_t graph, int node);

 private:
  void start();
  /// Waits for the child, and says how it ended.
  std::string stop();

  std::vector<std::string> command_;
  pid_t child_ = 0;
  int socket_ = -1;
  int messages_ = -1;  // a file in memory that takes what the child prints
};

/// The child's side: answers requests on standard input until it closes.
void serve_replays(const std::string& capture, const std::string& device);

}  // namespace einloom::inspect

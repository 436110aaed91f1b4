// The recorder's end of a connection: sends each chunk once.
#pragma once

#include <memory>
#include <vector>

#include "capture/digest.h"
#include "capture/recorder/protocol.h"

namespace einloom::capture {

class Session {
 public:
  /// With `seeks_non_finite`, the collector drops each graph that makes no NaN or infinity.
  explicit Session(std::unique_ptr<Sink> sink, bool seeks_non_finite = false)
      : sink_(std::move(sink)), seeks_non_finite_(seeks_non_finite) {}

  Sink& sink() { return *sink_; }
  bool seeks_non_finite() const { return seeks_non_finite_; }

  /// Sends those chunks of `value` that the collector lacks.
  void send_chunks(std::span<const std::byte> value, std::span<const Digest> digests);
  void end_graph(Ending ending);

 private:
  std::unique_ptr<Sink> sink_;
  bool seeks_non_finite_;
  DigestSet sent_;
  DigestSet of_this_graph_;  // all that the collector keeps of the graphs that it drops
};

}  // namespace einloom::capture

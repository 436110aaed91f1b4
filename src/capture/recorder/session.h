// The recorder's end of a connection: sends each chunk once.
#pragma once

#include <memory>
#include <vector>

#include "capture/digest.h"
#include "capture/recorder/protocol.h"
#include "capture/selection.h"

namespace einloom::capture {

/// What the collector asks for.
struct Wishes {
  Selection selection;
  /// To be told which node makes a NaN or an infinity.
  bool seeks_non_finite = false;
  /// It keeps only one graph in the end, and so forgets the chunks of all but the latest.
  bool drops_graphs = false;
};

class Session {
 public:
  explicit Session(std::unique_ptr<Sink> sink, Wishes wishes = {})
      : sink_(std::move(sink)), wishes_(std::move(wishes)) {}

  Sink& sink() { return *sink_; }
  const Wishes& wishes() const { return wishes_; }

  /// Sends those chunks of `value` that the collector lacks.
  void send_chunks(std::span<const std::byte> value, std::span<const Digest> digests);
  void end_graph(Ending ending);

 private:
  std::unique_ptr<Sink> sink_;
  Wishes wishes_;
  DigestSet sent_;
  DigestSet of_this_graph_;  // all that the collector keeps of the graphs that it drops
};

}  // namespace einloom::capture

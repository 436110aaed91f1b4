// What a recorder tells its collector. Both are built from one tree, so this is no stable format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "capture/records.h"

namespace einloom::capture {

enum class Message : std::uint32_t {
  graph,  // an encoded `GraphRecord`, without values
  chunk,  // a `Digest`, then the bytes
  value,  // a `Slot`, then the digests of chunks that were sent
  state,  // a `Progress`
  end,    // an `Ending`
  note,   // a sentence for the user
};

/// Where in the current graph a value belongs.
struct Slot {
  enum class Kind : std::int32_t { initial, input, before, output };

  Kind kind = Kind::initial;
  std::int32_t index = 0;  // of the tensor for `initial`, else of the node
  std::int32_t source = 0;
};

struct Progress {
  std::int32_t node = 0;
  NodeState state = NodeState::not_reached;
};

struct Ending {
  Outcome outcome = Outcome::completed;
  /// The node that made a new NaN or infinity, if the recorder was looking for one.
  std::int32_t non_finite_node = none;
};

/// Takes the messages of one graph at a time.
class Sink {
 public:
  virtual ~Sink() = default;
  /// The payload is `head` followed by `body`. Never throws: it is called from inside ggml.
  virtual void send(Message message, std::span<const std::byte> head,
                    std::span<const std::byte> body) = 0;
  /// False once nothing more will be stored.
  virtual bool is_listening() const = 0;
};

template <class Plain>
std::span<const std::byte> bytes_of(const Plain& plain) {
  return std::as_bytes(std::span(&plain, 1));
}

}  // namespace einloom::capture

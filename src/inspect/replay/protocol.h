// What a `Replayer` and its child say to each other.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "inspect/replay/layout.h"

namespace einloom::inspect::protocol {

/// In the order of their use, each with its argument, its bytes and those of its answer.
enum class Verb : std::uint8_t {
  place,    // none; the layout of the next graph; none
  build,    // none; the graph; a line with each node's back end
  write,    // a tensor; its value; none
  compute,  // whether to fuse; none; the seconds
  read,     // a tensor; none; its value
};

enum class Answer : std::uint8_t { done, unfit, unsupported };

/// A request or its answer. The child speaks first: a line each for ggml's version, its commit, the
/// device's description and each library's name and build id, or `unsupported` with the devices
/// that it has.
struct Message {
  /// A `Verb` or an `Answer`.
  std::int64_t kind = 0;
  std::int64_t argument = 0;
  Bytes bytes;
};

// After a failure, `errno` is EAGAIN only if time ran out.
bool send_message(int socket, std::int64_t kind, std::int64_t argument,
                  std::span<const std::byte> bytes);
std::optional<Message> receive_message(int socket);

Bytes to_bytes(std::string_view text);
std::string to_string(const Bytes& bytes);

Bytes to_bytes(const MemoryLayout& layout);
MemoryLayout to_layout(const Bytes& bytes);

}  // namespace einloom::inspect::protocol

// The memory that a recorder shares with a collector in another process.
//
// Messages pass through a ring, so a node costs no system call, and whatever the recorder wrote
// before its program crashed is still there. A socket wakes the other side and shows its end.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "capture/recorder/protocol.h"

namespace einloom::capture {

/// Holds the name of the collector's abstract socket.
inline constexpr const char* socket_variable = "EINLOOM_RECORD_SOCKET";

/// One for all the processes and threads of a run.
struct Control {
  std::atomic<std::int64_t> graphs_seen;
  std::atomic<bool> is_stopped;
  std::int64_t first_graph;
  std::int64_t last_graph;
  bool seeks_non_finite;
  bool drops_graphs;
  /// An encoded `Selection`.
  std::size_t selection_size;
  std::byte selection[8192];
};

struct Ring {
  static constexpr std::uint64_t size = std::uint64_t{2} << 20;

  alignas(64) std::atomic<std::uint64_t> written;
  alignas(64) std::atomic<std::uint64_t> taken;
  alignas(64) std::byte bytes[size];
};

struct MessageHeader {
  Message message;
  std::uint32_t size;
};

/// What a recorder sends on the socket. The collector answers only `waiting`, once there is room.
enum class Bell : char { half_full, waiting };

/// The collector's first words: the ids of two System V segments. Unlike files in memory, those
/// do not count against a limit on the size of files.
struct Greeting {
  int control = -1;
  int ring = -1;
};

struct Detach {
  void operator()(void* memory) const;
};

template <class Shared>
using Mapping = std::unique_ptr<Shared, Detach>;

/// Null if there is no such segment.
void* attach(int segment);

class RingSink : public Sink {
 public:
  /// Takes over a connected socket, and waits for the greeting. Null if none comes.
  static std::unique_ptr<RingSink> open(int socket);
  ~RingSink() override;

  Control& control() { return *control_; }
  void send(Message message, std::span<const std::byte> head,
            std::span<const std::byte> body) override;
  bool is_listening() const override { return !control_->is_stopped; }

 private:
  explicit RingSink(int socket) : socket_(socket) {}
  void write(std::span<const std::byte> bytes);
  void ring(Bell bell);

  int socket_;
  Mapping<Control> control_;
  Mapping<Ring> ring_;
  std::uint64_t rung_at_ = 0;
};

}  // namespace einloom::capture

// Serves the recorders of other processes: gives each a ring, and hands what comes to a collector.
#pragma once

#include <poll.h>

#include <list>
#include <vector>

#include "capture/collector/collector.h"
#include "capture/recorder/ring.h"

namespace einloom::capture {

/// Owns a file descriptor. Throws with `errno` if it is given none.
class Descriptor {
 public:
  Descriptor(int descriptor, const char* what);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

class Server {
 public:
  explicit Server(Collector& collector);

  Control& control() { return *control_; }
  bool has_recorders() const { return !recorders_.empty(); }

  /// Takes over a connected socket.
  void add_recorder(int socket);
  /// Waits a moment for the recorders or for one of `others` to be readable, and takes what came.
  void serve(std::vector<pollfd> others);
  /// Takes what is left, and tells any recorder that still runs to stop.
  void close();

 private:
  struct Recorder {
    explicit Recorder(int socket) : socket(socket, "accept a recorder") {}

    Descriptor socket;
    Mapping<Ring> ring;
    std::vector<std::byte> message;  // the part of one that has come so far
  };

  /// False once the recorder is gone.
  bool serve(Recorder& recorder);
  void drain(Recorder& recorder);

  Collector& collector_;
  Mapping<Control> control_;
  int control_id_;
  std::list<Recorder> recorders_;
};

}  // namespace einloom::capture

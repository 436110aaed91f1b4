#include "capture/collector/server.h"

#include <sys/shm.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace einloom::capture {
namespace {

/// How long a message may lie in a ring before it is taken.
constexpr int patience_milliseconds = 100;

/// Gives the id of a new segment, which goes when the last process lets go of it.
template <class Shared>
int create_shared(Mapping<Shared>& shared) {
  const int segment = shmget(IPC_PRIVATE, sizeof(Shared), 0600);
  if (segment >= 0) shared.reset(static_cast<Shared*>(attach(segment)));
  if (!shared) fail("cannot share memory with the recorder: {}", std::strerror(errno));
  shmctl(segment, IPC_RMID, nullptr);
  return segment;
}

MessageHeader header_of(const std::vector<std::byte>& message) {
  MessageHeader header{};
  if (message.size() >= sizeof header) std::memcpy(&header, message.data(), sizeof header);
  return header;
}

std::size_t missing_bytes(const std::vector<std::byte>& message) {
  return sizeof(MessageHeader) + header_of(message).size - message.size();
}

}  // namespace

Descriptor::Descriptor(int descriptor, const char* what) : descriptor_(descriptor) {
  if (descriptor < 0) fail("cannot {}: {}", what, std::strerror(errno));
}

Descriptor::~Descriptor() { ::close(descriptor_); }

Server::Server(Collector& collector) : collector_(collector), control_id_(create_shared(control_)) {
  control_->last_graph = std::numeric_limits<std::int64_t>::max();
}

void Server::add_recorder(int socket) {
  const Greeting greeting{control_id_, create_shared(recorders_.emplace_back(socket).ring)};
  send(socket, &greeting, sizeof greeting, MSG_NOSIGNAL);
}

void Server::serve(std::vector<pollfd> others) {
  for (const Recorder& recorder : recorders_) others.push_back({recorder.socket.get(), POLLIN});
  poll(others.data(), others.size(), patience_milliseconds);
  recorders_.remove_if([&](Recorder& recorder) { return !serve(recorder); });
  collector_.save_progress();
  if (collector_.is_stopped()) control_->is_stopped = true;
}

bool Server::serve(Recorder& recorder) {
  const int socket = recorder.socket.get();
  Bell bells[64];
  const ssize_t count = recv(socket, bells, sizeof bells, MSG_DONTWAIT);
  const bool is_gone = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  drain(recorder);
  if (count > 0 && bells[count - 1] == Bell::waiting) send(socket, bells, 1, MSG_NOSIGNAL);
  if (is_gone) collector_.end_stream(socket);
  return !is_gone;
}

void Server::drain(Recorder& recorder) {
  Ring& ring = *recorder.ring;
  std::vector<std::byte>& message = recorder.message;
  std::uint64_t taken = ring.taken;
  const std::uint64_t written = std::min<std::uint64_t>(ring.written, taken + Ring::size);
  while (taken < written) {
    const std::uint64_t at = taken % Ring::size;
    const std::size_t size =
        std::min<std::size_t>({missing_bytes(message), written - taken, Ring::size - at});
    message.insert(message.end(), ring.bytes + at, ring.bytes + at + size);
    ring.taken.store(taken += size, std::memory_order_release);
    if (missing_bytes(message) > 0) continue;
    collector_.take(recorder.socket.get(), header_of(message).message,
                    std::span(message).subspan(sizeof(MessageHeader)));
    message.clear();
  }
}

void Server::close() {
  for (Recorder& recorder : recorders_) {
    drain(recorder);
    collector_.end_stream(recorder.socket.get());
  }
  control_->is_stopped = true;
  recorders_.clear();
}

}  // namespace einloom::capture

#include "capture/recorder/ring.h"

#include <sys/shm.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace einloom::capture {

void Detach::operator()(void* memory) const { shmdt(memory); }

void* attach(int segment) {
  void* memory = shmat(segment, nullptr, 0);
  return reinterpret_cast<std::intptr_t>(memory) == -1 ? nullptr : memory;
}

std::unique_ptr<RingSink> RingSink::open(int socket) {
  std::unique_ptr<RingSink> sink(new RingSink(socket));
  Greeting greeting;
  if (TEMP_FAILURE_RETRY(recv(socket, &greeting, sizeof greeting, MSG_WAITALL)) != sizeof greeting)
    return nullptr;
  sink->control_.reset(static_cast<Control*>(attach(greeting.control)));
  sink->ring_.reset(static_cast<Ring*>(attach(greeting.ring)));
  return sink->control_ && sink->ring_ ? std::move(sink) : nullptr;
}

RingSink::~RingSink() { close(socket_); }

void RingSink::send(Message message, std::span<const std::byte> head,
                    std::span<const std::byte> body) {
  write(bytes_of(MessageHeader{message, static_cast<std::uint32_t>(head.size() + body.size())}));
  write(head);
  write(body);
}

void RingSink::write(std::span<const std::byte> bytes) {
  while (!bytes.empty() && is_listening()) {
    const std::uint64_t written = ring_->written.load(std::memory_order_relaxed);
    const std::uint64_t room = Ring::size - (written - ring_->taken);
    if (room == 0) {
      ring(Bell::waiting);
      continue;
    }
    const std::uint64_t at = written % Ring::size;
    const std::size_t size = std::min<std::size_t>({bytes.size(), room, Ring::size - at});
    std::memcpy(ring_->bytes + at, bytes.data(), size);
    ring_->written.store(written + size, std::memory_order_release);
    bytes = bytes.subspan(size);
    if (written - rung_at_ < Ring::size / 2) continue;
    rung_at_ = written;
    ring(Bell::half_full);
  }
}

void RingSink::ring(Bell bell) {
  bool is_alive = TEMP_FAILURE_RETRY(::send(socket_, &bell, 1, MSG_NOSIGNAL)) == 1;
  if (is_alive && bell == Bell::waiting)
    is_alive = TEMP_FAILURE_RETRY(recv(socket_, &bell, 1, 0)) == 1;
  if (!is_alive) control_->is_stopped = true;
}

}  // namespace einloom::capture

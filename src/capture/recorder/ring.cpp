#include "capture/recorder/ring.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace einloom::capture {
namespace {

using Descriptors = std::array<int, 2>;

/// A message of one byte, with room for the descriptors.
struct Greeting {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char rights[CMSG_SPACE(sizeof(Descriptors))] = {};
  msghdr header{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof rights};
};

}  // namespace

void Unmap::operator()(void* memory) const { munmap(memory, size); }

void* map_memory(int descriptor, std::size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

bool send_descriptors(int socket, Descriptors descriptors) {
  Greeting greeting;
  cmsghdr* rights = CMSG_FIRSTHDR(&greeting.header);
  *rights = {CMSG_LEN(sizeof descriptors), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &descriptors, sizeof descriptors);
  return TEMP_FAILURE_RETRY(sendmsg(socket, &greeting.header, MSG_NOSIGNAL)) == 1;
}

std::unique_ptr<RingSink> RingSink::open(int socket) {
  std::unique_ptr<RingSink> sink(new RingSink(socket));
  Greeting greeting;
  if (TEMP_FAILURE_RETRY(recvmsg(socket, &greeting.header, MSG_CMSG_CLOEXEC)) != 1) return nullptr;
  Descriptors descriptors{};
  const cmsghdr* rights = CMSG_FIRSTHDR(&greeting.header);
  if (rights == nullptr || rights->cmsg_len != CMSG_LEN(sizeof descriptors)) return nullptr;
  std::memcpy(&descriptors, CMSG_DATA(rights), sizeof descriptors);
  sink->control_ = map_shared<Control>(descriptors[0]);
  sink->ring_ = map_shared<Ring>(descriptors[1]);
  for (const int descriptor : descriptors) close(descriptor);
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

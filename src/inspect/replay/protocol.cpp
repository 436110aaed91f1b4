#include "inspect/replay/protocol.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace einloom::inspect::protocol {
namespace {

/// Calls `transfer(start, count)` until all bytes have gone.
template <class Byte, class Transfer>
bool transfer_all(std::span<Byte> bytes, Transfer transfer) {
  while (!bytes.empty()) {
    errno = 0;
    const ssize_t count = transfer(bytes.data(), bytes.size());
    if (count <= 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
  return true;
}

}  // namespace

bool send_message(int socket, std::int64_t kind, std::int64_t argument,
                  std::span<const std::byte> bytes) {
  const auto put = [&](const void* data, std::size_t size) {
    return send(socket, data, size, MSG_NOSIGNAL);
  };
  const std::int64_t header[] = {kind, argument, std::ssize(bytes)};
  return transfer_all(std::as_bytes(std::span<const std::int64_t>(header)), put) &&
         transfer_all(bytes, put);
}

std::optional<Message> receive_message(int socket) {
  const auto get = [&](void* data, std::size_t size) {
    return recv(socket, data, size, MSG_WAITALL);
  };
  std::int64_t header[3];
  if (!transfer_all(std::as_writable_bytes(std::span<std::int64_t>(header)), get))
    return std::nullopt;
  Message message{header[0], header[1], Bytes(header[2])};
  if (!transfer_all(std::span(message.bytes), get)) return std::nullopt;
  return message;
}

Bytes to_bytes(std::string_view text) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

std::string to_string(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The count of the blocks, their sizes, and then the placements.
Bytes to_bytes(const MemoryLayout& layout) {
  std::vector<std::int64_t> words = {std::ssize(layout.block_sizes)};
  words.insert(words.end(), layout.block_sizes.begin(), layout.block_sizes.end());
  for (const auto& [tensor, block, offset] : layout.placements)
    words.insert(words.end(), {tensor, block, offset});
  const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
  return {bytes.begin(), bytes.end()};
}

MemoryLayout to_layout(const Bytes& bytes) {
  std::vector<std::int64_t> words(bytes.size() / sizeof(std::int64_t));
  std::memcpy(words.data(), bytes.data(), bytes.size());
  MemoryLayout layout{.block_sizes = {words.begin() + 1, words.begin() + 1 + words[0]}};
  for (std::size_t i = 1 + words[0]; i < words.size(); i += 3)
    layout.placements.push_back(
        {static_cast<int>(words[i]), static_cast<int>(words[i + 1]), words[i + 2]});
  return layout;
}

}  // namespace einloom::inspect::protocol

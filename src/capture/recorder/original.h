// The bytes that a program wrote to a tensor whose buffer cannot give them back.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace einloom::capture {

class Original {
 public:
  /// Notes that `written` went to `offset` of a tensor of `size` bytes. A whole tensor that comes
  /// from a read-only mapped file, as llama.cpp's weights do, is mapped again and not copied.
  void write(std::span<const std::byte> written, std::size_t offset, std::size_t size);
  std::span<const std::byte> bytes() const { return bytes_; }
  /// Whether `bytes` change when that file does.
  bool is_mapped() const { return mapping_ != nullptr; }

 private:
  bool map_again(std::span<const std::byte> written);

  std::span<const std::byte> bytes_;  // in one of these two
  std::shared_ptr<void> mapping_;
  std::vector<std::byte> copy_;
};

}  // namespace einloom::capture

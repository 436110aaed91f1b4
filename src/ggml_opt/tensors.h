// ggml tensors: the program's, wherever they lie, and those that this library makes for it.
#pragma once

#include <ggml-cpp.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace einloom::ggml_opt {

/// As `ne`: innermost first.
using Extents = std::array<std::int64_t, GGML_MAX_DIMS>;

Extents extents_of(const ggml_tensor& tensor);
/// As `"labels" (f32 [10, 32])`.
std::string describe(const ggml_tensor& tensor);

/// Where a tensor's data lie.
struct Location {
  ggml_backend_buffer_t device_buffer = nullptr;  // null on the host, where addresses are unique
  std::uintptr_t address = 0;                     // 0 without data

  auto operator<=>(const Location&) const = default;
};

Location location_of(const ggml_tensor& tensor);
/// Throws, with a remedy, unless its data can be read.
void check_readable(const ggml_tensor& tensor);

/// As `ggml_backend_tensor_get` and `_set`, also for a tensor that has data but no buffer.
void get_bytes(const ggml_tensor& tensor, std::span<std::byte> to);
void set_bytes(ggml_tensor& tensor, std::span<const std::byte> from, std::size_t offset = 0);

/// The value of a tensor of one element.
template <class T>
T get_scalar(const ggml_tensor& tensor) {
  T value{};
  get_bytes(tensor, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

/// A contiguous tensor with a buffer of its own. It starts as zeros.
class OwnedTensor {
 public:
  /// Throws if the memory runs out.
  OwnedTensor(ggml_backend_buffer_type_t memory, ggml_type type, const Extents& extents,
              std::string_view name);

  ggml_tensor& operator*() const { return *tensor_; }
  ggml_tensor* get() const { return tensor_; }
  void clear() const;

 private:
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr buffer_;
  ggml_tensor* tensor_;
};

}  // namespace einloom::ggml_opt

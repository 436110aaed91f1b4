#include "ggml_opt/tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "runtime/host_memory.h"

namespace einloom::ggml_opt {
namespace {

/// The buffer that holds it, unless it is in host memory.
ggml_backend_buffer_t device_buffer_of(const ggml_tensor& tensor) {
  ggml_backend_buffer_t buffer = (tensor.view_src != nullptr ? *tensor.view_src : tensor).buffer;
  return buffer == nullptr || ggml_backend_buffer_is_host(buffer) ? nullptr : buffer;
}

}  // namespace

Extents extents_of(const ggml_tensor& tensor) { return std::to_array(tensor.ne); }

std::string describe(const ggml_tensor& tensor) {
  const std::string_view name = tensor.name;
  return fmt::format("{} ({} [{}])", name.empty() ? "a tensor" : fmt::format("{:?}", name),
                     ggml_type_name(tensor.type),
                     fmt::join(std::span(tensor.ne).first(ggml_n_dims(&tensor)), ", "));
}

Location location_of(const ggml_tensor& tensor) {
  return {device_buffer_of(tensor), reinterpret_cast<std::uintptr_t>(tensor.data)};
}

void check_readable(const ggml_tensor& tensor) {
  if (tensor.data == nullptr && !ggml_is_empty(&tensor)) {
    fail("{} has no memory. Allocate its context, as with ggml_backend_alloc_ctx_tensors",
         describe(tensor));
  }
  ggml_backend_buffer_t buffer = device_buffer_of(tensor);
  if (buffer == nullptr) return;
  ggml_backend_dev_t device = ggml_backend_buft_get_device(ggml_backend_buffer_get_type(buffer));
  if (device != nullptr && ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU) {
    fail("{} lies in a {} buffer, which ggml cannot read back. Load it without repacking",
         describe(tensor), ggml_backend_buffer_name(buffer));
  }
}

void get_bytes(const ggml_tensor& tensor, std::span<std::byte> to) {
  if (to.empty()) return;
  check_readable(tensor);
  if (device_buffer_of(tensor) == nullptr) {
    std::memcpy(to.data(), tensor.data, to.size());
  } else {
    ggml_backend_tensor_get(&tensor, to.data(), 0, to.size());
  }
}

void set_bytes(ggml_tensor& tensor, std::span<const std::byte> from, std::size_t offset) {
  if (from.empty()) return;
  check_readable(tensor);
  if (device_buffer_of(tensor) == nullptr) {
    std::memcpy(static_cast<std::byte*>(tensor.data) + offset, from.data(), from.size());
  } else {
    ggml_backend_tensor_set(&tensor, from.data(), offset, from.size());
  }
}

OwnedTensor::OwnedTensor(ggml_backend_buffer_type_t memory, ggml_type type, const Extents& extents,
                         std::string_view name)
    : context_(ggml_init({.mem_size = ggml_tensor_overhead(), .no_alloc = true})) {
  // In floating point, since the product may overflow.
  double bytes = static_cast<double>(ggml_type_size(type)) / ggml_blck_size(type);
  for (const std::int64_t extent : extents) bytes *= static_cast<double>(extent);
  const auto fail_to_allocate = [&] {
    fail("out of memory: {:?} needs {:.0f} MiB of {}", name, bytes / (1 << 20),
         ggml_backend_buft_name(memory));
  };
  if (ggml_backend_buft_is_host(memory) && bytes > host_memory_size()) fail_to_allocate();

  tensor_ = ggml_new_tensor(context_.get(), type, GGML_MAX_DIMS, extents.data());
  ggml_set_name(tensor_, std::string(name).c_str());
  const std::size_t size = ggml_backend_buft_get_alloc_size(memory, tensor_);
  buffer_.reset(ggml_backend_buft_alloc_buffer(memory, std::max<std::size_t>(size, 1)));
  if (!buffer_) fail_to_allocate();
  ggml_backend_tensor_alloc(buffer_.get(), tensor_, ggml_backend_buffer_get_base(buffer_.get()));
  clear();
}

void OwnedTensor::clear() const { ggml_backend_buffer_clear(buffer_.get(), 0); }

}  // namespace einloom::ggml_opt

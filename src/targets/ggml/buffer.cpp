#include "targets/ggml/buffer.h"

#include <algorithm>

#include "base/error.h"
#include "base/ggml_types.h"
#include "runtime/host_memory.h"
#include "targets/ggml/backend.h"
#include "targets/ggml/lowering/scalars.h"

namespace einloom::ggml_target {

DeviceBuffer::DeviceBuffer(const Stored& stored)
    : Buffer(stored.type),
      shape_(stored.quantized ? stored.quantized->shape : stored.type.shape),
      context_(make_context(ggml_tensor_overhead())) {
  if (bytes() == 0) return;
  const ggml_type storage =
      stored.quantized ? ggml_type_named(stored.quantized->format) : storage_for(type().dtype);
  tensor_ = ggml_new_tensor(context_.get(), storage, GGML_MAX_DIMS, extents_of(shape_).data());
}

DeviceBuffer::DeviceBuffer(ggml_backend_dev_t device, const Stored& stored) : DeviceBuffer(stored) {
  if (tensor_ == nullptr) return;
  const Dialect dialect(device);
  // The scheduler aborts on a tensor that lies on a device which cannot address it.
  if (dialect.supports(tensor_) &&
      (!dialect.is_cpu() || ggml_nbytes(tensor_) <= host_memory_size())) {
    const QuietLog quiet;
    memory_.reset(ggml_backend_alloc_ctx_tensors_from_buft(context_.get(),
                                                           ggml_backend_dev_buffer_type(device)));
  }
  if (!memory_) {
    fail("out of memory: {} needs {} MiB, which ggml:{} does not have in one piece",
         to_text(type()), ggml_nbytes(tensor_) >> 20, ggml_backend_dev_name(device));
  }
  if (!stored.quantized && ggml_nbytes(tensor_) != bytes()) widened_.resize(bytes());
}

std::unique_ptr<Buffer> DeviceBuffer::borrow(ggml_backend_dev_t device, const Stored& stored,
                                             std::span<std::byte> memory) {
  if (!Dialect(device).is_cpu() || memory.empty()) return nullptr;
  const std::size_t alignment = ggml_backend_buft_get_alignment(ggml_backend_cpu_buffer_type());
  if (reinterpret_cast<std::uintptr_t>(memory.data()) % alignment != 0) return nullptr;
  std::unique_ptr<DeviceBuffer> buffer(new DeviceBuffer(stored));
  if (ggml_nbytes(buffer->tensor_) != memory.size()) return nullptr;  // bool and u8 are widened
  buffer->memory_.reset(ggml_backend_cpu_buffer_from_ptr(memory.data(), memory.size()));
  ggml_backend_tensor_alloc(buffer->memory_.get(), buffer->tensor_, memory.data());
  return buffer;
}

std::unique_ptr<Buffer> DeviceBuffer::borrow(ggml_backend_dev_t device, const Stored& stored,
                                             const ggml_tensor& tensor) {
  ggml_backend_buffer_t memory = tensor.buffer;
  if (memory == nullptr) return nullptr;
  if (ggml_backend_buffer_get_type(memory) != ggml_backend_dev_buffer_type(device)) return nullptr;
  const auto* base = static_cast<const std::byte*>(ggml_backend_buffer_get_base(memory));
  const std::size_t offset = static_cast<const std::byte*>(tensor.data) - base;
  if (offset % ggml_backend_buffer_get_alignment(memory) != 0) return nullptr;
  std::unique_ptr<DeviceBuffer> buffer(new DeviceBuffer(stored));
  if (buffer->tensor_->type != tensor.type || !Dialect(device).supports(buffer->tensor_)) {
    return nullptr;
  }
  ggml_backend_tensor_alloc(memory, buffer->tensor_, tensor.data);
  return buffer;
}

void DeviceBuffer::write(std::span<const std::byte> from) {
  if (tensor_ == nullptr) return;
  if (!widened_.empty()) {
    const bool is_bool = type().dtype == DType::boolean;
    std::ranges::transform(from, widened_.begin(), [&](std::byte byte) {
      return static_cast<float>(is_bool ? byte != std::byte{0} : std::to_integer<int>(byte));
    });
    from = std::as_bytes(std::span(widened_));
  }
  ggml_backend_tensor_set(tensor_, from.data(), 0, from.size());
}

void DeviceBuffer::read(std::span<std::byte> to) const {
  if (tensor_ == nullptr) return;
  if (widened_.empty()) return ggml_backend_tensor_get(tensor_, to.data(), 0, to.size());
  ggml_backend_tensor_get(tensor_, widened_.data(), 0, ggml_nbytes(tensor_));
  std::ranges::transform(widened_, to.begin(), [](float value) {
    return static_cast<std::byte>(static_cast<int>(value));
  });
}

Value DeviceBuffer::value(Emitter& emitter) const {
  if (tensor_ == nullptr) return {};
  return value_of(emitter, tensor_, shape_,
                  ggml_is_quantized(tensor_->type) ? Bounds() : bounds_of(type().dtype));
}

}  // namespace einloom::ggml_target

// A tensor in the memory of a ggml device.
#pragma once

#include "runtime/target.h"
#include "targets/ggml/value.h"

namespace einloom::ggml_target {

class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(ggml_backend_dev_t device, const Stored& stored);

  /// As `Target::borrow`.
  static std::unique_ptr<Buffer> borrow(ggml_backend_dev_t device, const Stored& stored,
                                        std::span<std::byte> memory);

  /// As `GgmlBorrower::borrow_tensor`.
  static std::unique_ptr<Buffer> borrow(ggml_backend_dev_t device, const Stored& stored,
                                        const ggml_tensor& tensor);

  void write(std::span<const std::byte> from) override;
  void read(std::span<std::byte> to) const override;

  /// Null if there are no elements.
  ggml_tensor* tensor() const { return tensor_; }
  Value value(Emitter& emitter) const;

 private:
  /// With no memory yet.
  explicit DeviceBuffer(const Stored& stored);

  Shape shape_;  // of the values, if quantized
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr memory_;
  ggml_tensor* tensor_ = nullptr;
  mutable std::vector<float> widened_;  // on the way to and from the device, for bool and u8
};

}  // namespace einloom::ggml_target

// Working on the tensors of a program that uses ggml, where they lie.
#pragma once

#include "runtime/target.h"

struct ggml_tensor;

namespace einloom {

/// What a target that runs on a ggml device offers beside `Target::borrow`.
class GgmlBorrower {
 public:
  /// A buffer over the memory of `tensor`, which is contiguous and has the bytes of `stored`. The
  /// caller keeps that memory alive. Null if it is not the device's own, or not aligned for it.
  virtual std::unique_ptr<Buffer> borrow_tensor(const Stored& stored,
                                                const ggml_tensor& tensor) = 0;

 protected:
  ~GgmlBorrower() = default;
};

}  // namespace einloom

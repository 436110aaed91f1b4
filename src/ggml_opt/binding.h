// The tie between a ggml tensor and the buffer that stands for it in a compiled step.
#pragma once

#include "ggml_opt/tensors.h"
#include "runtime/store.h"

namespace einloom::ggml_opt {

/// The buffer is the tensor's own memory where the device can work on that, and else a copy.
struct Binding {
  ggml_tensor* tensor = nullptr;  // of the current graph
  bool is_read = false;
  bool is_written = false;
  bool is_parameter = false;
  /// For a tensor that has moved, and may again, or that shares memory with another.
  bool must_copy = false;

  std::string name;          // in its store
  Buffer* buffer = nullptr;  // null until it is connected
  bool is_copy = false;
  Location location;  // as `disconnect` noted it

  /// Makes the entry of `store`. Throws if the tensor cannot be read.
  void connect(Store& store, std::string wanted_name);
  /// Forgets the store, and notes where the tensor is now.
  void disconnect();
  void copy_in() const;
  void copy_out() const;
};

/// Sets `must_copy` where a write to one binding could change another. Throws for two parameters.
void separate_overlapping(std::span<Binding* const> bindings);

}  // namespace einloom::ggml_opt

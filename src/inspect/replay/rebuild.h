// Computing the graph of an excerpt on a ggml device, in this process. ggml may abort.
#pragma once

#include <ggml-cpp.h>

#include "inspect/replay/layout.h"

namespace einloom::inspect {

/// The numbers that the loaded ggml gives to names. They need not be those of the headers.
class Numbering {
 public:
  Numbering();

  // Each throws `Unfit` if this ggml lacks it.
  ggml_op op(const std::string& name) const;
  ggml_type type(const capture::TensorRecord& tensor) const;
  /// What the first word of a node's parameters must be.
  int first_parameter(const capture::TensorRecord& node) const;

 private:
  std::vector<std::string> ops_, unary_ops_, gated_ops_, types_;
};

/// The records as ggml tensors, in their recorded strides, views and packing.
class Rebuilt {
 public:
  /// Allocates the tensors, and fills the results with poison. Throws `Unsupported` if no back end
  /// takes one of the nodes, and `Unfit` for other obstacles.
  Rebuilt(const Numbering& numbering, std::span<const ggml_backend_ptr> backends,
          capture::GraphRecord graph, const MemoryLayout& layout);

  /// The name of each node's back end.
  std::vector<std::string> devices() const;

  void write(int tensor, std::span<const std::byte> bytes);
  Bytes read(int tensor) const;

  /// Computes the nodes once, on the recorded number of threads: in one call, which lets the back
  /// end fuse them, or else one by one. Returns the seconds that the back end took.
  double compute(bool fused);

 private:
  void create_tensors();
  void describe_op(int index);
  void choose_backends(std::span<const ggml_backend_ptr> backends);
  void place_repacked(int node);
  void allocate(const MemoryLayout& layout);
  double compute_together(std::size_t first, std::size_t end);

  const Numbering& numbering_;
  capture::GraphRecord graph_;
  ggml_context_ptr context_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  std::vector<ggml_tensor*> tensors_;
  std::vector<ggml_backend_t> backends_;  // by node
};

}  // namespace einloom::inspect

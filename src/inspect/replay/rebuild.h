// Computing the graph of an excerpt on a ggml device, in this process. ggml may abort.
#pragma once

#include <ggml-cpp.h>

#include "inspect/replay/layout.h"

namespace einloom::inspect {

/// A capture may ask for more.
inline constexpr int most_threads = 256;

/// The devices that can replay, by ggml's names. Unlike einloom's own, they include BLAS.
std::vector<std::string> replay_device_names();

/// One of `replay_device_names`, and after an accelerator such as BLAS the CPU, which takes the ops
/// that it lacks, as under ggml's scheduler.
std::vector<ggml_backend_ptr> open_backends(const std::string& device);

/// This ggml's number for the op of a node, and for its function if it has one. Throws `Unfit`.
ggml_op op_number(const capture::TensorRecord& tensor);
std::optional<int> function_number(const capture::TensorRecord& tensor);

/// The records as ggml tensors, in their recorded strides, views and packing.
class Rebuilt {
 public:
  /// Allocates the tensors, and fills the results with poison. Throws `Unsupported` if no back end
  /// takes one of the nodes, and `Unfit` for other obstacles.
  Rebuilt(std::span<const ggml_backend_ptr> backends, capture::GraphRecord graph,
          const Layout& layout);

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
  void allocate(const Layout& layout);
  double compute_together(std::size_t first, std::size_t end);

  capture::GraphRecord graph_;
  ggml_context_ptr context_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  std::vector<ggml_tensor*> tensors_;
  std::vector<ggml_backend_t> backends_;  // by node
};

}  // namespace einloom::inspect

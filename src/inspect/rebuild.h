// Running one recorded node on a ggml device, in this process. ggml may abort.
#pragma once

#include <ggml-cpp.h>

#include "inspect/operation.h"

namespace einloom::inspect {

/// The devices that can replay, by ggml's names. Unlike einloom's own, they include BLAS.
std::vector<std::string> replay_device_names();

class Rebuilder {
 public:
  /// `device` is one of `replay_device_names`. An accelerator such as BLAS leaves the ops that it
  /// lacks to the CPU, as it does under ggml's scheduler.
  explicit Rebuilder(const std::string& device);

  struct Computed {
    Bytes bytes;
    /// The back end that did it.
    std::string device;
    double seconds = 0;
  };

  /// Computes `node` from its recorded inputs, in their recorded strides, views and packing, with
  /// the recorded number of threads. It must have passed `load_operation` and have no
  /// stray index. Throws `Unfit` if the device cannot.
  Computed compute(const capture::Reader& reader, const capture::GraphRecord& graph,
                   const capture::NodeRecord& node) const;

 private:
  std::vector<ggml_backend_ptr> backends_;  // in the order of preference
};

/// For an op that has no lifting rule to check its shapes: calls ggml's own constructor on the
/// sources of `node`, whose assertions abort, and throws `Unfit` unless it gives the same node.
void check_by_constructor(ggml_context* context, ggml_tensor* node);

}  // namespace einloom::inspect

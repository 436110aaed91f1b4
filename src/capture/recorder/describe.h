// From ggml's structs to records. Names come from the host's ggml, whose numbers may not be ours.
#pragma once

#include <ggml.h>

#include <functional>
#include <span>

#include "capture/recorder/origins.h"
#include "capture/records.h"

namespace einloom::capture {

/// Gives null for a tensor whose origin is not known.
using OriginOf = std::function<TensorOriginPtr(const ggml_tensor*)>;

struct Description {
  GraphRecord graph;  // has tensors, nodes, buffers and stacks
  std::vector<const ggml_tensor*> tensors;
};

Description describe(std::span<ggml_tensor* const> nodes, const OriginOf& origin_of);

/// A scheduler's copy of a tensor for another device, which it names as "CUDA0#norm-3#0".
inline bool is_scheduler_copy(const TensorRecord& tensor) {
  return tensor.op == "NONE" && tensor.view_source == none &&
         tensor.name.find('#') != std::string::npos;
}

}  // namespace einloom::capture

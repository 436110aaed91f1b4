// Where the program made its tensors. The tensors themselves are left as they are.
#pragma once

#include <ggml.h>

#include <memory>
#include <string>
#include <vector>

#include "capture/records.h"

namespace einloom::capture {

struct TensorOrigin {
  /// From the innermost call outwards. A backtrace gives only `return_addresses`.
  std::vector<Frame> frames;
  std::vector<const void*> return_addresses;
  std::vector<std::string> groups;
};

using TensorOriginPtr = std::shared_ptr<const TensorOrigin>;

/// Notes the origin of the tensors that one call added to `context`, which had `used_before` bytes
/// in use. They are found from `result`, or if that is null, by a walk of the whole context.
void note_origin(ggml_context* context, std::size_t used_before, const ggml_tensor* result,
                 const TensorOriginPtr& origin);

/// Call when a context is created or reset, so that new tensors inherit nothing from old ones at
/// the same addresses. Not when it is freed: its tensors live on if the program owns the memory.
void forget_origins(const ggml_context* context);

/// Null if it is not known.
TensorOriginPtr noted_origin(const ggml_tensor* tensor);

/// The frames of `origin`, with each return address as a module and an address in it.
std::vector<Frame> frames_of(const TensorOrigin& origin);

}  // namespace einloom::capture

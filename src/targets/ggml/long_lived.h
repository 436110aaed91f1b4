// ggml's allocator lists at most 256 gaps in its memory, and aborts at the next. An unrolled loop
// leaves one for each step, between the values that wait for the backward pass.
#pragma once

#include <ggml-cpp.h>

#include <functional>
#include <vector>

namespace einloom::ggml_target {

/// Gives nodes of `graph` memory of their own, until so few of the others are alive at once that
/// their gaps fit the list. It picks those that live longest for their size, and in most graphs
/// none. Outputs must be marked. Throws if the memory is not there.
std::vector<ggml_backend_buffer_ptr> allocate_long_lived(
    ggml_cgraph* graph, const std::function<ggml_backend_t(const ggml_tensor*)>& backend_for);

}  // namespace einloom::ggml_target

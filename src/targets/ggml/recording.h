// Recording one of einloom's own graphs.
#pragma once

#include <ggml-backend.h>

#include "targets/ggml/emitter.h"

namespace einloom::ggml_target {

/// Computes `graph`, and writes a capture with the sites and groups of `steps`.
ggml_status compute_and_record(ggml_backend_sched_t scheduler, ggml_cgraph* graph,
                               std::span<const EmittedNode> steps, const std::string& path);

}  // namespace einloom::ggml_target

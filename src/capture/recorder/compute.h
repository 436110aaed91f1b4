// Computing a graph one node at a time, while it is recorded.
#pragma once

#include <ggml-backend.h>

#include <functional>

#include "capture/recorder/describe.h"
#include "capture/recorder/eval_callback.h"
#include "capture/recorder/session.h"

namespace einloom::capture {

/// One compute that is to be recorded.
struct Job {
  Session* session = nullptr;
  std::int64_t number = 0;
  std::string entry;
  OriginOf origin_of = noted_origin;
};

/// Computes a graph and waits for it.
using Compute = std::function<ggml_status(ggml_cgraph*)>;

/// Whether the host's ggml lays a tensor out as our header does. Ask before anything else.
bool host_is_compatible();

std::span<ggml_tensor* const> nodes_of(const ggml_cgraph* graph);

/// Gives each node to `compute` in a graph of its own. A null `backend` stands for ggml-cpu.
ggml_status record_steps(const Job& job, std::span<ggml_tensor* const> nodes,
                         ggml_backend_t backend, const Compute& compute);

/// Calls `compute` once, and watches it through the scheduler's callback. The program's `own`
/// callback is served as usual, and put back afterwards.
ggml_status record_scheduled(const Job& job, ggml_backend_sched_t scheduler, ggml_cgraph* graph,
                             EvalCallback own, const Compute& compute);

}  // namespace einloom::capture

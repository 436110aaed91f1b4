// A scheduler has one eval callback, which recording needs, and ggml has no function to ask for it.
#pragma once

#include <ggml-backend.h>

#include <optional>

namespace einloom::capture {

struct EvalCallback {
  ggml_backend_sched_eval_callback function = nullptr;
  void* data = nullptr;
};

/// Reads it from the scheduler itself, so it does not matter who set it. Nothing if this ggml keeps
/// it elsewhere.
std::optional<EvalCallback> eval_callback_of(ggml_backend_sched_t scheduler);

}  // namespace einloom::capture

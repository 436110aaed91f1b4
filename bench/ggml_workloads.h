// The workloads of workloads.h in plain ggml, with only the ops that ggml itself can train.
#pragma once

#include <ggml-cpp.h>

#include <cstdint>
#include <string>

namespace bench {

struct GgmlWorkload {
  ggml_context_ptr lasting, compute;
  ggml_backend_buffer_ptr memory;
  ggml_tensor* inputs = nullptr;  // f32 values, or i32 tokens
  ggml_tensor* logits = nullptr;
  std::int64_t parameters = 0;
};

/// In host memory, with its weights set.
GgmlWorkload make_ggml_workload(const std::string& name);

}  // namespace bench

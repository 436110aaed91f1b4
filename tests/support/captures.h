// Captures of plain ggml graphs, made inside the test.
#pragma once

#include <ggml-backend.h>

#include <string>

namespace einloom::testing {

/// Computes an allocated graph on `backend`, and records it to `path` as graph 0. On the CPU, the
/// tensors may also lie in their context's own memory.
void capture_graph(const std::string& path, ggml_backend_t backend, ggml_cgraph* graph);

/// The same on a new CPU back end.
void capture_graph(const std::string& path, ggml_cgraph* graph, int threads = 1);

}  // namespace einloom::testing

#include "support/captures.h"

#include <ggml-cpp.h>

#include "capture/local_capture.h"

namespace einloom::testing {

void capture_graph(const std::string& path, ggml_backend_t backend, ggml_cgraph* graph) {
  capture::LocalCapture file(path);
  capture::record_steps(
      file.next_job("ggml_backend_graph_compute"), capture::nodes_of(graph), backend,
      [&](ggml_cgraph* step) { return ggml_backend_graph_compute(backend, step); });
  file.finish();
}

void capture_graph(const std::string& path, ggml_cgraph* graph, int threads) {
  ggml_backend_dev_t device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  const ggml_backend_ptr backend(ggml_backend_dev_init(device, nullptr));
  const auto set_threads =
      reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
          ggml_backend_dev_backend_reg(device), "ggml_backend_set_n_threads"));
  set_threads(backend.get(), threads);
  capture_graph(path, backend.get(), graph);
}

}  // namespace einloom::testing

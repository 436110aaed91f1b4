#include "targets/ggml/recording.h"

#include <unordered_map>

#include "capture/local_capture.h"

namespace einloom::ggml_target {
namespace {

capture::TensorOriginPtr as_recorded(const Origin& origin) {
  capture::TensorOrigin recorded{
      .frames = {{origin.site.file, origin.site.line, origin.site.function}},
      .groups = origin.groups};
  if (origin.phase == Phase::backward) recorded.groups.insert(recorded.groups.begin(), "backward");
  return std::make_shared<capture::TensorOrigin>(std::move(recorded));
}

}  // namespace

ggml_status compute_and_record(ggml_backend_sched_t scheduler, ggml_cgraph* graph,
                               std::span<const EmittedNode> steps, const std::string& path) {
  std::unordered_map<const ggml_tensor*, capture::TensorOriginPtr> origins;
  for (const EmittedNode& step : steps)
    if (step.origin) origins[step.tensor] = as_recorded(*step.origin);
  capture::LocalCapture file(path);
  const capture::Job job =
      file.next_job("ggml_backend_sched_graph_compute",
                    [&](const ggml_tensor* tensor) { return origins[tensor]; });
  const ggml_status status = capture::record_scheduled(
      job, scheduler, graph, {},
      [&](ggml_cgraph* whole) { return ggml_backend_sched_graph_compute(scheduler, whole); });
  file.finish();
  return status;
}

}  // namespace einloom::ggml_target

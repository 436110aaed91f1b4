#include "ggml_opt/scheduler.h"

#include <ggml-cpp.h>

#include <algorithm>
#include <thread>

namespace einloom::ggml_opt {
namespace {

ggml_backend_dev_t lead_of(ggml_backend_sched_t scheduler) {
  return ggml_backend_get_device(ggml_backend_sched_get_backend(scheduler, 0));
}

bool is_host(ggml_backend_dev_t device) {
  const auto type = ggml_backend_dev_type(device);
  return type == GGML_BACKEND_DEVICE_TYPE_CPU || type == GGML_BACKEND_DEVICE_TYPE_ACCEL;
}

/// ggml has no function that tells a back end's threads, but it tells a custom op.
int threads_of(ggml_backend_t cpu) {
  constexpr std::size_t tensors = 2;
  const std::size_t bytes = tensors * (ggml_tensor_overhead() + GGML_MEM_ALIGN) +
                            ggml_graph_overhead_custom(tensors, false);
  const ggml_context_ptr context(ggml_init({.mem_size = bytes}));
  const auto note = [](ggml_tensor*, const ggml_tensor*, int thread, int threads, void* count) {
    if (thread == 0) *static_cast<int*>(count) = threads;
  };
  int count = 1;
  ggml_tensor* operand = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1);
  ggml_cgraph* graph = ggml_new_graph_custom(context.get(), tensors, false);
  ggml_build_forward_expand(
      graph, ggml_map_custom1(context.get(), operand, note, GGML_N_TASKS_MAX, &count));
  ggml_backend_graph_compute(cpu, graph);
  return count;
}

}  // namespace

ggml_backend_buffer_type_t working_memory(ggml_backend_sched_t scheduler) {
  ggml_backend_dev_t lead = lead_of(scheduler);
  return is_host(lead) ? ggml_backend_cpu_buffer_type() : ggml_backend_dev_buffer_type(lead);
}

Device open_device(ggml_backend_sched_t scheduler) {
  const int last = ggml_backend_sched_get_n_backends(scheduler) - 1;  // ggml makes it the CPU
  // Our threads spin, and ggml's default is 4 on any machine.
  const int cores = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  const int threads = std::min(threads_of(ggml_backend_sched_get_backend(scheduler, last)), cores);
  ggml_backend_dev_t lead = lead_of(scheduler);
  return Device::open(
      is_host(lead) ? EINLOOM_HOST_DEVICE : std::string("ggml:") + ggml_backend_dev_name(lead),
      {.threads = threads});
}

}  // namespace einloom::ggml_opt

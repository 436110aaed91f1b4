#include "capture/recorder/compute.h"

#include <ggml-cpp.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <string_view>

#include "capture/modules.h"
#include "capture/recorder/graph_recorder.h"
#include "capture/recorder/layers.h"

// Older releases lack these.
#pragma weak ggml_version
#pragma weak ggml_commit

namespace einloom::capture {
namespace {

ggml_context_ptr small_context() {
  return ggml_context_ptr(ggml_init({.mem_size = std::size_t{16} * 1024, .no_alloc = true}));
}

ggml_cgraph* graph_of(ggml_context* context, ggml_tensor* result) {
  ggml_cgraph* graph = ggml_new_graph_custom(context, 4, false);
  if (result != nullptr) ggml_build_forward_expand(graph, result);
  return graph;
}

bool host_sets_compute_flag() {
  const ggml_context_ptr context = small_context();
  ggml_tensor* node = ggml_dup(context.get(), ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1));
  graph_of(context.get(), node);
  return node->flags != 0;
}

/// No function tells a CPU back end's thread count, but a custom op is told it.
int count_threads(const Compute& compute) {
  const ggml_context_ptr context = small_context();
  std::atomic<int> threads = 0;
  const auto tell = [](ggml_tensor*, const ggml_tensor*, int, int count, void* answer) {
    *static_cast<std::atomic<int>*>(answer) = count;
  };
  ggml_tensor* input = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1);
  ggml_tensor* node = ggml_map_custom1(context.get(), input, tell, GGML_N_TASKS_MAX, &threads);
  float elements[2] = {};
  input->data = &elements[0];
  node->data = &elements[1];
  compute(graph_of(context.get(), node));
  return threads;
}

const char* name_of(ggml_backend_t backend) {
  return backend == nullptr ? "CPU" : ggml_backend_name(backend);
}

bool is_cpu(ggml_backend_t backend) { return std::string_view(name_of(backend)) == "CPU"; }

Description describe(const Job& job, std::span<ggml_tensor* const> nodes, int threads) {
  Description description = capture::describe(nodes, job.origin_of);
  GraphRecord& graph = description.graph;
  graph.number = job.number;
  graph.entry = job.entry;
  graph.threads = threads;
  graph.ggml_version = text_or_nothing(ggml_version);
  graph.ggml_commit = text_or_nothing(ggml_commit);
  graph.has_compute_flag = host_sets_compute_flag();
  graph.libraries = loaded_ggml(ggml_type_name(GGML_TYPE_F32));
  infer_layers(graph);
  return description;
}

class SchedulerWatch {
 public:
  SchedulerWatch(const Job& job, ggml_backend_sched_t scheduler, ggml_cgraph* graph,
                 EvalCallback own)
      : job_(job), scheduler_(scheduler), graph_(graph), own_(own) {
    for (int index = 0; index < ggml_backend_sched_get_n_backends(scheduler); ++index) {
      ggml_backend_t backend = ggml_backend_sched_get_backend(scheduler, index);
      ggml_backend_synchronize(backend);
      if (!is_cpu(backend)) continue;
      threads_ = count_threads(
          [&](ggml_cgraph* probe) { return ggml_backend_graph_compute(backend, probe); });
    }
    const auto callback = [](ggml_tensor* node, bool is_before, void* data) {
      SchedulerWatch& watch = *static_cast<SchedulerWatch*>(data);
      return is_before ? watch.before(node) : watch.after(node);
    };
    ggml_backend_sched_set_eval_callback(scheduler, callback, this);
  }

  SchedulerWatch(const SchedulerWatch&) = delete;
  SchedulerWatch& operator=(const SchedulerWatch&) = delete;

  ~SchedulerWatch() { ggml_backend_sched_set_eval_callback(scheduler_, own_.function, own_.data); }

 private:
  /// Only now is the graph split and allocated for sure, with sources replaced by their copies.
  void start() {
    nodes_ = nodes_of(graph_);
    Description description = describe(job_, nodes_, threads_);
    for (std::size_t index = 0; index < nodes_.size(); ++index)
      description.graph.nodes[index].device = name_of(backend_of(nodes_[index]));
    recorder_.emplace(*job_.session, std::move(description));
  }

  ggml_backend_t backend_of(ggml_tensor* node) const {
    return ggml_backend_sched_get_tensor_backend(scheduler_, node);
  }

  bool before(ggml_tensor* node) {
    own_wants_it_ = own_.function != nullptr && own_.function(node, true, own_.data);
    if (ggml_backend_t backend = backend_of(node)) ggml_backend_synchronize(backend);
    if (!recorder_) start();
    const auto found = std::find(nodes_.begin() + next_, nodes_.end(), node);
    current_ = found == nodes_.end() ? none : static_cast<int>(found - nodes_.begin());
    if (current_ != none) recorder_->before_node(current_);
    return true;
  }

  bool after(ggml_tensor* node) {
    if (current_ != none) {
      recorder_->after_node(current_);
      next_ = current_ + 1;
    }
    if (!own_wants_it_) return true;
    recorder_->forget_values();  // the callback may write to any tensor
    return own_.function(node, false, own_.data);
  }

  const Job& job_;
  ggml_backend_sched_t scheduler_;
  ggml_cgraph* graph_;
  EvalCallback own_;
  bool own_wants_it_ = false;
  int threads_ = 0;
  std::span<ggml_tensor* const> nodes_;
  std::optional<GraphRecorder> recorder_;
  int current_ = none;
  int next_ = 0;
};

}  // namespace

bool host_is_compatible() {
  const ggml_context_ptr context = small_context();
  ggml_tensor* owner = ggml_new_tensor_2d(context.get(), GGML_TYPE_F16, 5, 7);
  const ggml_tensor* view = ggml_set_name(ggml_view_2d(context.get(), owner, 3, 2, 10, 4), "probe");
  return view->type == GGML_TYPE_F16 && view->ne[0] == 3 && view->ne[3] == 1 && view->nb[1] == 10 &&
         view->op_params[0] == 4 && view->src[0] == owner && view->view_src == owner &&
         view->view_offs == 4 && view->name == ggml_get_name(view);
}

std::span<ggml_tensor* const> nodes_of(const ggml_cgraph* graph) {
  auto* readable = const_cast<ggml_cgraph*>(graph);
  return {ggml_graph_nodes(readable), static_cast<std::size_t>(ggml_graph_n_nodes(readable))};
}

ggml_status record_steps(const Job& job, std::span<ggml_tensor* const> nodes,
                         ggml_backend_t backend, const Compute& compute) {
  if (backend != nullptr) ggml_backend_synchronize(backend);
  Description description = describe(job, nodes, is_cpu(backend) ? count_threads(compute) : 0);
  for (NodeRecord& node : description.graph.nodes) node.device = name_of(backend);
  GraphRecorder recorder(*job.session, std::move(description));

  const ggml_context_ptr context = small_context();
  ggml_cgraph* step = graph_of(context.get(), nullptr);
  ggml_status status = GGML_STATUS_SUCCESS;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    recorder.before_node(index);
    if (recorder.computes(index)) {
      ggml_graph_clear(step);
      ggml_graph_add_node(step, nodes[index]);
      status = compute(step);
      if (status != GGML_STATUS_SUCCESS) break;
    }
    recorder.after_node(index);
  }
  return status;
}

ggml_status record_scheduled(const Job& job, ggml_backend_sched_t scheduler, ggml_cgraph* graph,
                             EvalCallback own, const Compute& compute) {
  SchedulerWatch watch(job, scheduler, graph, own);
  return compute(graph);
}

}  // namespace einloom::capture

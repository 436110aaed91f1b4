// What both libraries do around a program's calls of ggml.
#include <einloom/capture.h>
#include <ggml-cpp.h>

#include <map>
#include <mutex>

#include "capture/intercept/claim.h"
#include "capture/recorder/memory.h"

namespace einloom::capture::detail {
namespace {

/// What ggml keeps for an object and has no function to ask for.
template <class Value>
class Remembered {
 public:
  /// Never destroyed: a program may call ggml from its own static destructors.
  static Remembered& instance() {
    static Remembered& remembered = *new Remembered;
    return remembered;
  }

  void set(const void* object, Value value) {
    const std::scoped_lock lock(mutex_);
    values_[object] = std::move(value);
  }
  Value get(const void* object) {
    const std::scoped_lock lock(mutex_);
    const auto found = values_.find(object);
    return found == values_.end() ? Value() : found->second;
  }
  void erase(const void* object) {
    const std::scoped_lock lock(mutex_);
    values_.erase(object);
  }

 private:
  std::mutex mutex_;
  std::map<const void*, Value> values_;
};

struct Planned {
  const ggml_cgraph* graph = nullptr;
  std::vector<ggml_tensor*> nodes;
};

std::unique_ptr<Claim> claim_for(const Nesting& nesting, const char* entry,
                                 const ggml_cgraph* graph) {
  std::unique_ptr<Claim> claimed = nesting.is_outermost() ? claim(graph) : nullptr;
  if (!claimed) return nullptr;
  if (!host_is_compatible()) {
    const std::string_view note =
        "Nothing was recorded: this ggml's struct ggml_tensor is not the one that einloom was "
        "built with. Build einloom against the program's ggml.";
    claimed->job.session->sink().send(Message::note, std::as_bytes(std::span(note)), {});
    return nullptr;
  }
  claimed->job.entry = entry;
  return claimed;
}

ggml_status record_on(const Job& job, ggml_backend_t backend, std::span<ggml_tensor* const> nodes) {
  return record_steps(job, nodes, backend,
                      [&](ggml_cgraph* step) { return ggml_backend_graph_compute(backend, step); });
}

}  // namespace

ggml_context* init(decltype(ggml_init) real, ggml_init_params parameters) {
  ggml_context* context = real(parameters);
  if (context != nullptr) forget_origins(context);
  return context;
}

void reset(decltype(ggml_reset) real, ggml_context* context) {
  real(context);
  if (context != nullptr) forget_origins(context);
}

ggml_status compute(decltype(ggml_backend_graph_compute) real, const char* entry,
                    ggml_backend_t backend, ggml_cgraph* graph) {
  const Nesting nesting;
  const std::unique_ptr<Claim> claimed = claim_for(nesting, entry, graph);
  return claimed ? record_on(claimed->job, backend, nodes_of(graph)) : real(backend, graph);
}

ggml_status compute(decltype(ggml_backend_sched_graph_compute) real, const char* entry,
                    ggml_backend_sched_t scheduler, ggml_cgraph* graph) {
  const Nesting nesting;
  const std::unique_ptr<Claim> claimed = claim_for(nesting, entry, graph);
  if (!claimed) return real(scheduler, graph);
  return record_scheduled(claimed->job, scheduler, graph,
                          Remembered<EvalCallback>::instance().get(scheduler),
                          [&](ggml_cgraph* whole) { return real(scheduler, whole); });
}

ggml_status compute(decltype(ggml_backend_graph_plan_compute) real, const char* entry,
                    ggml_backend_t backend, ggml_backend_graph_plan_t plan) {
  const Planned planned = Remembered<Planned>::instance().get(plan);
  if (planned.graph == nullptr) return real(backend, plan);
  const Nesting nesting;
  const std::unique_ptr<Claim> claimed = claim_for(nesting, entry, planned.graph);
  return claimed ? record_on(claimed->job, backend, planned.nodes) : real(backend, plan);
}

ggml_status compute(decltype(ggml_graph_compute) real, const char* entry, ggml_cgraph* graph,
                    ggml_cplan* plan) {
  const Nesting nesting;
  const std::unique_ptr<Claim> claimed = claim_for(nesting, entry, graph);
  if (!claimed) return real(graph, plan);
  return record_steps(claimed->job, nodes_of(graph), nullptr,
                      [&](ggml_cgraph* step) { return real(step, plan); });
}

ggml_status compute(decltype(ggml_graph_compute_with_ctx) real, const char* entry,
                    ggml_context* context, ggml_cgraph* graph, int threads) {
  const Nesting nesting;
  const std::unique_ptr<Claim> claimed = claim_for(nesting, entry, graph);
  if (!claimed) return real(context, graph, threads);
  // Each call takes its work buffer from the context, and the program's has room for only one.
  const std::size_t room = ggml_get_mem_size(context) - ggml_used_mem(context);
  const ggml_context_ptr scratch(ggml_init({.mem_size = room}));
  return record_steps(claimed->job, nodes_of(graph), nullptr, [&](ggml_cgraph* step) {
    ggml_reset(scratch.get());
    return real(scratch.get(), step, threads);
  });
}

ggml_backend_graph_plan_t create_plan(decltype(ggml_backend_graph_plan_create) real,
                                      ggml_backend_t backend, ggml_cgraph* graph) {
  ggml_backend_graph_plan_t plan = real(backend, graph);
  const std::span<ggml_tensor* const> nodes = nodes_of(graph);
  Remembered<Planned>::instance().set(plan, {graph, {nodes.begin(), nodes.end()}});
  return plan;
}

void free_plan(decltype(ggml_backend_graph_plan_free) real, ggml_backend_t backend,
               ggml_backend_graph_plan_t plan) {
  Remembered<Planned>::instance().erase(plan);
  real(backend, plan);
}

void set_callback(decltype(ggml_backend_sched_set_eval_callback) real,
                  ggml_backend_sched_t scheduler, ggml_backend_sched_eval_callback callback,
                  void* data) {
  const Nesting nesting;
  if (nesting.is_outermost()) Remembered<EvalCallback>::instance().set(scheduler, {callback, data});
  real(scheduler, callback, data);
}

void free_scheduler(decltype(ggml_backend_sched_free) real, ggml_backend_sched_t scheduler) {
  Remembered<EvalCallback>::instance().erase(scheduler);
  real(scheduler);
}

void set(decltype(ggml_backend_tensor_set) real, ggml_tensor* tensor, const void* data,
         size_t offset, size_t size) {
  real(tensor, data, offset, size);
  if (is_watching()) keep_original(tensor, data, offset, size);
}

void set(decltype(ggml_backend_tensor_set_async) real, ggml_backend_t backend, ggml_tensor* tensor,
         const void* data, size_t offset, size_t size) {
  real(backend, tensor, data, offset, size);
  if (is_watching()) keep_original(tensor, data, offset, size);
}

void free_buffer(decltype(ggml_backend_buffer_free) real, ggml_backend_buffer_t buffer) {
  forget_originals(buffer);
  real(buffer);
}

}  // namespace einloom::capture::detail

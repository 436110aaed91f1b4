// What both libraries do around a program's calls of ggml.
#include <einloom/capture.h>
#include <ggml-cpp.h>

#include <map>
#include <mutex>
#include <optional>
#include <string_view>

#include "capture/intercept/claim.h"
#include "capture/recorder/eval_callback.h"
#include "capture/recorder/memory.h"

namespace einloom::capture::detail {
namespace {

struct Planned {
  const ggml_cgraph* graph = nullptr;
  std::vector<ggml_tensor*> nodes;
};

/// The graph of each plan, which ggml has no function to ask for.
class Plans {
 public:
  /// Never destroyed: a program may call ggml from its own static destructors.
  static Plans& instance() {
    static Plans& plans = *new Plans;
    return plans;
  }

  void set(ggml_backend_graph_plan_t plan, Planned planned) {
    const std::scoped_lock lock(mutex_);
    planned_[plan] = std::move(planned);
  }
  Planned get(ggml_backend_graph_plan_t plan) {
    const std::scoped_lock lock(mutex_);
    const auto found = planned_.find(plan);
    return found == planned_.end() ? Planned() : found->second;
  }
  void erase(ggml_backend_graph_plan_t plan) {
    const std::scoped_lock lock(mutex_);
    planned_.erase(plan);
  }

 private:
  std::mutex mutex_;
  std::map<ggml_backend_graph_plan_t, Planned> planned_;
};

void send_note(const Claim& claimed, std::string_view note) {
  claimed.job.session->sink().send(Message::note, std::as_bytes(std::span(note)), {});
}

std::unique_ptr<Claim> claim_for(const Nesting& nesting, const char* entry,
                                 const ggml_cgraph* graph) {
  std::unique_ptr<Claim> claimed = nesting.is_outermost() ? claim(graph) : nullptr;
  if (!claimed) return nullptr;
  if (!host_is_compatible()) {
    send_note(*claimed,
              "Nothing was recorded: this ggml's struct ggml_tensor is not the one that einloom "
              "was built with. Build einloom against the program's ggml.");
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
  const std::optional<EvalCallback> own = eval_callback_of(scheduler);
  if (!own) {
    send_note(*claimed,
              "A scheduler's graph was not recorded: einloom cannot find where this ggml keeps the "
              "eval callback, and the program's own would be lost.");
    return real(scheduler, graph);
  }
  return record_scheduled(claimed->job, scheduler, graph, *own,
                          [&](ggml_cgraph* whole) { return real(scheduler, whole); });
}

ggml_status compute(decltype(ggml_backend_graph_plan_compute) real, const char* entry,
                    ggml_backend_t backend, ggml_backend_graph_plan_t plan) {
  const Planned planned = Plans::instance().get(plan);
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
  Plans::instance().set(plan, {graph, {nodes.begin(), nodes.end()}});
  return plan;
}

void free_plan(decltype(ggml_backend_graph_plan_free) real, ggml_backend_t backend,
               ggml_backend_graph_plan_t plan) {
  Plans::instance().erase(plan);
  real(backend, plan);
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

#include "ggml_opt/context.h"

#include <algorithm>

#include "ggml_opt/boundary.h"
#include "ggml_opt/scheduler.h"

namespace einloom::ggml_opt {
namespace {

void check_among(std::string_view name, int value, std::initializer_list<int> allowed) {
  if (std::ranges::count(allowed, value) > 0) return;
  fail("{} is {}, which is no value of its enum", name, value);
}

Shared shared_for(const ggml_opt_params& options) {
  required(options.backend_sched, "backend_sched");
  check_among("loss_type", options.loss_type,
              {GGML_OPT_LOSS_TYPE_MEAN, GGML_OPT_LOSS_TYPE_SUM, GGML_OPT_LOSS_TYPE_CROSS_ENTROPY,
               GGML_OPT_LOSS_TYPE_MEAN_SQUARED_ERROR});
  check_among("build_type", options.build_type,
              {GGML_OPT_BUILD_TYPE_FORWARD, GGML_OPT_BUILD_TYPE_GRAD, GGML_OPT_BUILD_TYPE_OPT});
  check_among("optimizer", options.optimizer,
              {GGML_OPT_OPTIMIZER_TYPE_ADAMW, GGML_OPT_OPTIMIZER_TYPE_SGD});
  if (options.opt_period < 1) fail("opt_period is {}, but must be at least 1", options.opt_period);
  const bool is_static = options.ctx_compute != nullptr;
  if ((options.inputs != nullptr) != is_static || (options.outputs != nullptr) != is_static) {
    fail("set all of ctx_compute, inputs and outputs for a static graph, or none for dynamic ones");
  }
  ggml_backend_buffer_type_t memory = working_memory(options.backend_sched);
  return {options, memory, {memory, GGML_TYPE_F32, {1, 1, 1, 1}, "gradient of the loss"}};
}

}  // namespace

Context::Context(const ggml_opt_params& options)
    : shared_(shared_for(options)), inputs_(options.inputs), outputs_(options.outputs) {
  clear_gradients();
  if (!shared_.is_static()) return;
  take_graph(nullptr);
  model_->allocate_static(shared_.memory);
}

const Objective* Context::objective() const {
  return known_.empty() ? nullptr : &compiled().objective();
}

ggml_tensor* Context::accumulator(const ggml_tensor& node) {
  if (!shared_.differentiates() || known_.empty()) return nullptr;
  if (&node == objective()->loss()) return shared_.loss_gradient.get();
  Parameter* parameter = shared_.accumulates() ? parameters_.find(node) : nullptr;
  return parameter != nullptr ? &parameter->slot(accumulator_slot, shared_.memory) : nullptr;
}

void Context::reset(bool optimizer) {
  clear_gradients();
  if (!optimizer) return;
  parameters_.clear_all_slots();
  shared_.steps = 0;
}

void Context::clear_gradients() {
  const float one = 1;
  set_bytes(*shared_.loss_gradient, std::as_bytes(std::span(&one, 1)));
  parameters_.clear_accumulators();
  has_ended_period_ = false;
}

void Context::prepare(ggml_cgraph& graph, ggml_tensor* inputs, ggml_tensor& outputs) {
  if (shared_.is_static()) fail("it is for dynamic graphs, but ggml_opt_init got a static one");
  if (allocated_) fail("the graph that ggml_opt_alloc has allocated awaits its ggml_opt_eval");
  next_graph_ = &graph;
  inputs_ = inputs;
  outputs_ = &outputs;
}

void Context::take_graph(ggml_cgraph* order) {
  if (inputs_ != nullptr) ggml_set_input(inputs_);
  const Model& model = model_.emplace(order, *outputs_);
  std::string structure = model.graph().key();
  std::vector<Parameter*> parameters = parameters_.identify(model.parameters());
  const auto found = std::ranges::find_if(known_, [&](const Known& known) {
    return known.compiled->parameters() == parameters && known.structure == structure;
  });
  if (found != known_.end()) {
    known_.splice(known_.begin(), known_, found);
    compiled().bind(model);
  } else {
    known_.push_front({std::move(structure), model.bytes(),
                       std::make_unique<CompiledGraph>(shared_, model, std::move(parameters))});
  }
}

// Each compiled structure holds the memory of its own activations.
void Context::forget_least_recent() {
  constexpr std::size_t most_structures = 256;
  std::size_t bytes = 0;
  for (const Known& known : known_) bytes += known.bytes;
  while (known_.size() > most_structures || (known_.size() > 1 && bytes > memory_limit_)) {
    bytes -= known_.back().bytes;
    known_.pop_back();
  }
}

void Context::allocate(bool backward) {
  if (allocated_) fail("it was called twice without a ggml_opt_eval in between");
  if (backward && !shared_.differentiates()) {
    fail("a backward pass needs another build_type than GGML_OPT_BUILD_TYPE_FORWARD");
  }
  if (!shared_.device) {
    shared_.device = open_device(shared_.options.backend_sched);
    memory_limit_ = shared_.device->memory() / 4;
  }
  if (has_ended_period_) clear_gradients();
  if (!shared_.is_static()) {
    if (next_graph_ == nullptr) fail("a dynamic graph needs a ggml_opt_prepare_alloc each time");
    take_graph(std::exchange(next_graph_, nullptr));
    model_->allocate_dynamic(shared_.memory, compiled().allocations());
    forget_least_recent();
  }
  const Task training = shared_.accumulates() ? Task::accumulate : Task::step;
  const Task task = backward ? training : Task::evaluate;
  if (backward && shared_.optimizes()) check_same_parameters_in_period();
  compiled().prepare(task);
  allocated_ = task;
}

void Context::check_same_parameters_in_period() {
  if (batches_in_period_ == 0) parameters_in_period_ = compiled().parameters();
  if (std::ranges::is_permutation(parameters_in_period_, compiled().parameters())) return;
  fail(
      "this graph has other parameters than the first of its {} in one optimizer step. Use the "
      "same ones throughout a period, or an opt_period of 1",
      shared_.options.opt_period);
}

void Context::fetch_hyper_parameters() {
  const ggml_opt_params& options = shared_.options;
  shared_.hyper_parameters =
      required(options.get_opt_pars, "get_opt_pars")(options.get_opt_pars_ud);
}

void Context::evaluate(ggml_opt_result* result) {
  if (!allocated_) fail("it needs a ggml_opt_alloc before it");
  const Task task = *std::exchange(allocated_, std::nullopt);
  const bool ends_period = batches_in_period_ + 1 == shared_.options.opt_period;
  if (task != Task::evaluate && ends_period && shared_.optimizes()) fetch_hyper_parameters();
  // The device has a back end of its own, which would not wait for the program's transfers.
  ggml_backend_synchronize(ggml_backend_sched_get_backend(shared_.options.backend_sched, 0));
  compiled().prepare(task);
  const bool is_finite = compiled().run(task);
  if (!is_finite) report_not_finite(task);
  if (result != nullptr) compiled().objective().add_to(*result);
  if (task != Task::evaluate) end_batch(task, is_finite);
  if (!compiled().gradient_flaw().empty() && !std::exchange(has_warned_, true)) {
    warn(compiled().gradient_flaw() +
         ". The optimizer takes such elements as zeros, and only this first one is reported");
  }
  if (shared_.is_static()) return;
  for (Parameter* parameter : compiled().parameters()) parameter->remember_values();
}

void Context::end_batch(Task task, bool is_finite) {
  has_gradients_ = has_gradients_ || is_finite;
  if (++batches_in_period_ < shared_.options.opt_period) return;
  if (has_gradients_ && shared_.optimizes()) {
    if (task == Task::accumulate) compiled().apply();
    ++shared_.steps;
  }
  batches_in_period_ = 0;
  has_gradients_ = false;
  has_ended_period_ = task == Task::accumulate;
}

void Context::report_not_finite(Task task) {
  if (std::exchange(has_warned_, true)) return;
  warn(fmt::format(
      "the loss is {} after {} optimizer steps: {}. Such a batch trains nothing, and "
      "only this first one is reported",
      get_scalar<float>(*objective()->loss()), shared_.steps, compiled().diagnose(task)));
}

}  // namespace einloom::ggml_opt

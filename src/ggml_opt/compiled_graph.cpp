#include "ggml_opt/compiled_graph.h"

#include <fmt/ranges.h>

#include <cmath>
#include <cstdlib>
#include <limits>

#include "ggml_opt/boundary.h"
#include "ops/primitives.h"
#include "train/step/diagnosis.h"

namespace einloom::ggml_opt {
namespace {

/// Its hyper-parameters are whatever `values` holds at each step.
Optimizer optimizer_of(ggml_opt_optimizer_type type, const ggml_opt_optimizer_params& values) {
  const auto current = [](const float& value) -> Schedule {
    return [&value](std::int64_t /*step*/) { return value; };
  };
  if (type == GGML_OPT_OPTIMIZER_TYPE_SGD) {
    return SGD{.rate = current(values.sgd.alpha), .weight_decay = current(values.sgd.wd)};
  }
  return AdamW{.rate = current(values.adamw.alpha),
               .beta1 = current(values.adamw.beta1),
               .beta2 = current(values.adamw.beta2),
               .epsilon = current(values.adamw.eps),
               .weight_decay = current(values.adamw.wd)};
}

Type value_type_of(const ggml_tensor& tensor) { return lift::stored_type(tensor).value_type(); }

void check_trainable(const std::vector<ggml_tensor*>& parameters) {
  if (parameters.empty()) {
    fail("the graph has nothing to train. Mark its weights with ggml_set_param");
  }
  for (const ggml_tensor* parameter : parameters) {
    const ggml_type type = parameter->type;
    if (type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16) continue;
    fail("{} is a parameter, but only f32, f16 and bf16 can be trained", describe(*parameter));
  }
}

std::string_view name_of(Task task) {
  if (task == Task::evaluate) return "an evaluation";
  return task == Task::step ? "a training step" : "an accumulation";
}

}  // namespace

CompiledGraph::CompiledGraph(Shared& shared, const Model& model, std::vector<Parameter*> parameters)
    : shared_(shared),
      parameters_(std::move(parameters)),
      objective_(shared.options, model.outputs(), shared.memory),
      labels_{.tensor = objective_.labels(), .is_read = true},
      loss_gradient_{.tensor = shared.loss_gradient.get(), .is_read = true},
      loss_{.tensor = objective_.loss(), .is_written = true},
      predictions_{.tensor = objective_.predictions(), .is_written = true},
      correct_{.tensor = objective_.correct(), .is_written = true} {
  for (const lift::Leaf& leaf : model.graph().leaves()) {
    // What an in-place op does to a parameter lasts for one evaluation.
    graph_bindings_.push_back({.is_read = leaf.is_read,
                               .is_written = leaf.is_written && !leaf.is_parameter,
                               .is_parameter = leaf.is_parameter});
  }
  graph_bindings_.resize(graph_bindings_.size() + model.kept().size(), {.is_written = true});
  bind(model);
}

void CompiledGraph::bind(const Model& model) {
  model_ = &model;
  auto binding = graph_bindings_.begin();
  for (const lift::Leaf& leaf : model.graph().leaves()) (binding++)->tensor = leaf.tensor;
  for (ggml_tensor* node : model.kept()) (binding++)->tensor = node;
}

void CompiledGraph::prepare(Task task) {
  if (!stepper_ || notice_moves()) start_stepper();
  if (compiled_.contains(task)) return;
  if (task != Task::evaluate) check_trainable(model_->parameters());
  log_compilation(task, stepper_->prepare(task, {}));
  compiled_.insert(task);
}

bool CompiledGraph::notice_moves() {
  bool is_stale = false;
  for (Binding& binding : graph_bindings_) {
    const Location now = location_of(*binding.tensor);
    if (now == binding.location || (binding.is_copy && now.address != 0)) continue;
    if (binding.buffer == nullptr && !binding.is_written) continue;
    binding.must_copy = binding.buffer != nullptr;
    is_stale = true;
  }
  return is_stale;
}

void CompiledGraph::start_stepper() {
  stepper_.reset();
  compiled_.clear();
  slots_.clear();
  bindings_ = {&labels_, &loss_gradient_, &loss_, &predictions_, &correct_};
  std::erase_if(bindings_, [](const Binding* binding) { return binding->tensor == nullptr; });
  for (Binding& binding : graph_bindings_) {
    if (binding.is_read || binding.is_written) bindings_.push_back(&binding);
  }
  for (Binding* binding : bindings_) binding->disconnect();
  separate_overlapping(bindings_);
  stepper_.emplace(Recipe{
      .loss = [this](Trace& t) { return trace(t); },
      .weights = Weights(*shared_.device),
      .rule = make_update_rule(optimizer_of(shared_.options.optimizer, shared_.hyper_parameters)),
      .conventions = {.always_updates_state = true,
                      .keeps_accumulators = true,
                      .allows_unreached_weights = true,
                      .allows_non_finite_loss = true}});
}

Loss CompiledGraph::trace(Trace& trace) {
  Builder& builder = Builder::of(trace.full({}, 0));
  // Messages would otherwise start with a line of this file.
  const OriginScope scope(
      builder, std::make_shared<const Origin>(Origin{.site = {"the graph"}, .call = "ggml-opt"}));
  const lift::Lifted lifted = model_->graph().lift(builder, [&](int leaf) {
    Binding& binding = graph_bindings_[leaf];
    const bool is_scratch = binding.is_written && binding.tensor->data == nullptr;
    return is_scratch ? literal(builder, 0, value_type_of(*binding.tensor))
                      : declare(builder, binding);
  });

  auto binding = graph_bindings_.begin();
  for (const Tensor& contents : lifted.written) store(builder, *binding++, contents);
  for (const Tensor& value : std::span(lifted.results).subspan(1))
    store(builder, *binding++, value);
  const Verdict verdict = objective_.trace(
      lifted.results.front(), labels_.tensor != nullptr ? declare(builder, labels_) : Tensor());
  store(builder, loss_, verdict.loss);
  store(builder, predictions_, verdict.predictions);
  store(builder, correct_, verdict.correct);
  if (builder.training() && slots_.empty()) connect_slots();
  // As a sum, so that the trainer leaves the accumulators as the program would read them.
  return sum_loss(verdict.loss * declare(builder, loss_gradient_));
}

Tensor CompiledGraph::declare(Builder& builder, Binding& binding) {
  if (binding.buffer == nullptr) binding.connect(stepper_->weights(), binding.tensor->name);
  return builder.declare(binding.is_parameter ? ir::Role::weight : ir::Role::state, binding.name,
                         value_type_of(*binding.tensor), {});
}

void CompiledGraph::store(Builder& builder, Binding& binding, const Tensor& value) {
  if (!value.defined() || !binding.is_written || binding.tensor->data == nullptr) return;
  const Tensor current = declare(builder, binding);
  builder.update(current, reshape(value, current.shape()).as(current.dtype()));
}

// The slots belong to the parameters, and so outlast this stepper and serve every structure.
void CompiledGraph::connect_slots() {
  auto parameter = parameters_.begin();
  for (const Binding& binding : graph_bindings_) {
    if (!binding.is_parameter) continue;
    Parameter& record = **parameter++;
    if (binding.buffer == nullptr) continue;
    std::vector<std::string> kinds;
    if (shared_.optimizes()) kinds = stepper_->recipe().rule->moment_names();
    if (shared_.optimizes() && record.type != GGML_TYPE_F32) kinds.emplace_back(master_slot);
    if (shared_.accumulates()) kinds.emplace_back(accumulator_slot);
    for (const std::string& kind : kinds) {
      Binding& slot = slots_.emplace_back(Binding{
          .tensor = &record.slot(kind, shared_.memory), .is_read = true, .is_written = true});
      slot.connect(stepper_->slots(), slot_name(kind, binding.name));
      bindings_.push_back(&slot);
    }
  }
}

bool CompiledGraph::run(Task task) {
  for (const Binding* binding : bindings_) {
    if (binding->is_read) binding->copy_in();
  }
  stepper_->counters() = {.stream = 0, .steps = shared_.steps};
  constexpr std::int64_t endless = std::numeric_limits<std::int64_t>::max();
  const Results results = task == Task::evaluate
                              ? stepper_->evaluate({}, 0, /*keep_predictions=*/false)
                              : stepper_->train(task == Task::step ? 1 : endless, {});
  copy_out(/*has_stepped=*/task == Task::step);
  return std::isfinite(results.loss());
}

void CompiledGraph::apply() {
  stepper_->apply_accumulated();
  copy_out(/*has_stepped=*/true);
}

void CompiledGraph::copy_out(bool has_stepped) const {
  for (const Binding* binding : bindings_) {
    if (binding->is_written || (has_stepped && binding->is_parameter)) binding->copy_out();
  }
}

std::string CompiledGraph::diagnose(Task task) {
  return find_non_finite(stepper_->recipe(), task, {},
                         std::bind_front(&Stepper::locate, &*stepper_), [](Compiled&) {});
}

void CompiledGraph::log_compilation(Task task, const Compiled& compiled) const {
  const char* setting = std::getenv("EINLOOM_OPT_LOG");
  const std::string_view level = setting != nullptr ? setting : "";
  if (level.empty() || level == "0") return;
  std::vector<std::string> copied;
  for (const Binding* binding : bindings_) {
    // ncorrect is always widened, and too small to matter.
    if (binding->is_copy && binding != &correct_)
      copied.push_back(fmt::format("{:?}", binding->name));
  }
  inform(fmt::format("compiled {} for {} ({}), which copies {}{}", name_of(task),
                     shared_.device->name(), shared_.device->description(),
                     copied.empty() ? "nothing" : fmt::format("{}", fmt::join(copied, ", ")),
                     level == "1" ? "" : "\n" + compiled.explain()));
}

}  // namespace einloom::ggml_opt

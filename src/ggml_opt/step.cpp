#include "ggml_opt/step.h"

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

Step::Step(Shared& shared, const Model& model, std::vector<Parameter*> parameters)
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
    graph_ports_.push_back({.is_read = leaf.is_read,
                            .is_written = leaf.is_written && !leaf.is_parameter,
                            .is_parameter = leaf.is_parameter});
  }
  graph_ports_.resize(graph_ports_.size() + model.kept().size(), {.is_written = true});
  bind(model);
}

void Step::bind(const Model& model) {
  model_ = &model;
  auto port = graph_ports_.begin();
  for (const lift::Leaf& leaf : model.graph().leaves()) (port++)->tensor = leaf.tensor;
  for (ggml_tensor* node : model.kept()) (port++)->tensor = node;
}

void Step::prepare(Task task) {
  if (!stepper_ || notice_moves()) start_stepper();
  if (compiled_.contains(task)) return;
  if (task != Task::evaluate) check_trainable(model_->parameters());
  log_compilation(task, stepper_->prepare(task, {}));
  compiled_.insert(task);
}

bool Step::notice_moves() {
  bool is_stale = false;
  for (Port& port : graph_ports_) {
    const Location now = location_of(*port.tensor);
    if (now == port.location || (port.is_copy && now.address != 0)) continue;
    if (port.buffer == nullptr && !port.is_written) continue;
    port.must_copy = port.buffer != nullptr;
    is_stale = true;
  }
  return is_stale;
}

void Step::start_stepper() {
  stepper_.reset();
  compiled_.clear();
  slots_.clear();
  ports_ = {&labels_, &loss_gradient_, &loss_, &predictions_, &correct_};
  std::erase_if(ports_, [](const Port* port) { return port->tensor == nullptr; });
  for (Port& port : graph_ports_) {
    if (port.is_read || port.is_written) ports_.push_back(&port);
  }
  for (Port* port : ports_) port->disconnect();
  separate_overlapping(ports_);
  stepper_.emplace(Recipe{
      .loss = [this](Trace& t) { return trace(t); },
      .weights = Weights(*shared_.device),
      .rule = make_update_rule(optimizer_of(shared_.options.optimizer, shared_.hyper_parameters)),
      .conventions = {.always_updates_state = true,
                      .keeps_accumulators = true,
                      .allows_unreached_weights = true,
                      .allows_non_finite_loss = true}});
}

Loss Step::trace(Trace& trace) {
  Builder& builder = Builder::of(trace.full({}, 0));
  // Messages would otherwise start with a line of this file.
  const OriginScope scope(
      builder, std::make_shared<const Origin>(Origin{.site = {"the graph"}, .call = "ggml-opt"}));
  const lift::Lifted lifted = model_->graph().lift(builder, [&](int leaf) {
    Port& port = graph_ports_[leaf];
    const bool is_scratch = port.is_written && port.tensor->data == nullptr;
    return is_scratch ? literal(builder, 0, value_type_of(*port.tensor)) : declare(builder, port);
  });

  auto port = graph_ports_.begin();
  for (const Tensor& contents : lifted.written) store(builder, *port++, contents);
  for (const Tensor& value : std::span(lifted.results).subspan(1)) store(builder, *port++, value);
  const Verdict verdict = objective_.trace(
      lifted.results.front(), labels_.tensor != nullptr ? declare(builder, labels_) : Tensor());
  store(builder, loss_, verdict.loss);
  store(builder, predictions_, verdict.predictions);
  store(builder, correct_, verdict.correct);
  if (builder.training() && slots_.empty()) connect_slots();
  // As a sum, so that the trainer leaves the accumulators as the program would read them.
  return sum_loss(verdict.loss * declare(builder, loss_gradient_));
}

Tensor Step::declare(Builder& builder, Port& port) {
  if (port.buffer == nullptr) port.connect(stepper_->weights(), port.tensor->name);
  return builder.declare(port.is_parameter ? ir::Role::weight : ir::Role::state, port.name,
                         value_type_of(*port.tensor), {});
}

void Step::store(Builder& builder, Port& port, const Tensor& value) {
  if (!value.defined() || !port.is_written || port.tensor->data == nullptr) return;
  const Tensor current = declare(builder, port);
  builder.update(current, reshape(value, current.shape()).as(current.dtype()));
}

// The slots belong to the parameters, and so outlast this stepper and serve every structure.
void Step::connect_slots() {
  auto parameter = parameters_.begin();
  for (const Port& port : graph_ports_) {
    if (!port.is_parameter) continue;
    Parameter& record = **parameter++;
    if (port.buffer == nullptr) continue;
    std::vector<std::string> kinds;
    if (shared_.optimizes()) kinds = stepper_->recipe().rule->moment_names();
    if (shared_.optimizes() && record.type != GGML_TYPE_F32) kinds.emplace_back(master_slot);
    if (shared_.accumulates()) kinds.emplace_back(accumulator_slot);
    for (const std::string& kind : kinds) {
      Port& slot = slots_.emplace_back(
          Port{.tensor = &record.slot(kind, shared_.memory), .is_read = true, .is_written = true});
      slot.connect(stepper_->slots(), slot_name(kind, port.name));
      ports_.push_back(&slot);
    }
  }
}

bool Step::run(Task task) {
  for (const Port* port : ports_) {
    if (port->is_read) port->copy_in();
  }
  stepper_->counters() = {.stream = 0, .steps = shared_.steps};
  constexpr std::int64_t endless = std::numeric_limits<std::int64_t>::max();
  const Results results = task == Task::evaluate
                              ? stepper_->evaluate({}, 0, /*keep_predictions=*/false)
                              : stepper_->train(task == Task::step ? 1 : endless, {});
  copy_out(/*has_stepped=*/task == Task::step);
  return std::isfinite(results.loss());
}

void Step::apply() {
  stepper_->apply_accumulated();
  copy_out(/*has_stepped=*/true);
}

void Step::copy_out(bool has_stepped) const {
  for (const Port* port : ports_) {
    if (port->is_written || (has_stepped && port->is_parameter)) port->copy_out();
  }
}

std::string Step::diagnose(Task task) {
  return find_non_finite(stepper_->recipe(), task, {},
                         std::bind_front(&Stepper::locate, &*stepper_), [](Compiled&) {});
}

void Step::log_compilation(Task task, const Compiled& compiled) const {
  const char* setting = std::getenv("EINLOOM_OPT_LOG");
  const std::string_view level = setting != nullptr ? setting : "";
  if (level.empty() || level == "0") return;
  std::vector<std::string> copied;
  for (const Port* port : ports_) {
    // ncorrect is always widened, and too small to matter.
    if (port->is_copy && port != &correct_) copied.push_back(fmt::format("{:?}", port->name));
  }
  inform(fmt::format("compiled {} for {} ({}), which copies {}{}", name_of(task),
                     shared_.device->name(), shared_.device->description(),
                     copied.empty() ? "nothing" : fmt::format("{}", fmt::join(copied, ", ")),
                     level == "1" ? "" : "\n" + compiled.explain()));
}

}  // namespace einloom::ggml_opt

#include "train/stepper.h"

#include <algorithm>
#include <cmath>

#include "base/array.h"
#include "base/error.h"
#include "base/random.h"
#include "train/diagnosis.h"
#include "train/memory.h"

namespace einloom {
namespace {

constexpr std::uint64_t training_stream = named_key(0, "training");
constexpr std::uint64_t evaluation_stream = named_key(0, "evaluation");

std::int64_t examples_in(Batch batch) { return batch.empty() ? 1 : rows_in(batch[0]->shape()); }

double read_scalar(const Compiled& compiled, std::optional<int> output, double otherwise) {
  if (!output) return otherwise;
  float value = 0;
  compiled.output(*output).read(std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

void fill_with_zeros(Buffer& buffer) { buffer.write(std::vector<std::byte>(buffer.bytes())); }

const std::string* first_missing(const std::vector<std::string>& names,
                                 const std::vector<std::string>& among) {
  const auto found = std::ranges::find_if(
      names, [&](const std::string& name) { return !std::ranges::binary_search(among, name); });
  return found == names.end() ? nullptr : &*found;
}

}  // namespace

std::string difference(const ModelNames& ours, const ModelNames& theirs, std::string_view other) {
  if (const std::string* name = first_missing(ours.tensors, theirs.tensors))
    return fmt::format("the loss uses {:?}, but {} does not", *name, other);
  if (const std::string* name = first_missing(theirs.tensors, ours.tensors))
    return fmt::format("{} uses {:?}, but the loss does not", other, *name);
  if (const std::string* name = first_missing(ours.trained, theirs.trained))
    return fmt::format("{:?} is trained here, but not in {}", *name, other);
  if (const std::string* name = first_missing(theirs.trained, ours.trained))
    return fmt::format("{:?} is trained in {}, but not here", *name, other);
  return "its names are in another order";
}

namespace detail {

Stepper::Stepper(Recipe recipe, Cluster& cluster)
    : recipe_(std::move(recipe)),
      cluster_(cluster),
      shards_(cluster.rank(), cluster.size()),
      slots_(weights().target(), 0),
      counters_{.seed = weights().seed()},
      coefficients_(recipe_.groups.size() * recipe_.rule->coefficient_count()) {
  if (!cluster.leads()) weights().leave_saving_to_leader();
}

Results Stepper::train(std::int64_t logical_batch, Batch batch, const Meanwhile& meanwhile) {
  const bool alone = cluster_.size() == 1;
  const bool whole = counters_.accumulated.examples == 0 && examples_in(batch) >= logical_batch;
  const Task task = whole && alone ? Task::step : Task::accumulate;
  const std::uint64_t key = random_bits(counters_.seed ^ training_stream, counters_.batches);
  const Tally tally =
      alone ? run(variant_for(task, batch), batch, key, meanwhile) : run_shard(task, batch, key);
  ++counters_.batches;
  evaluations_ = 0;
  if (task == Task::step) {
    ++counters_.steps;
  } else {
    Accumulated& accumulated = counters_.accumulated;
    accumulated = {logical_batch, accumulated.examples + tally.examples,
                   accumulated.terms + tally.weight, tally.is_sum};
    if (accumulated.examples >= logical_batch) apply_accumulated();
  }
  return Access::results(tally);
}

Results Stepper::evaluate(Batch batch, std::int64_t index, bool keep_predictions) {
  const bool alone = cluster_.size() == 1;
  const std::uint64_t key =
      random_bits(random_bits(counters_.seed ^ evaluation_stream, counters_.batches), index);
  const Tally tally = alone ? run(variant_for(Task::evaluate, batch), batch, key)
                            : run_shard(Task::evaluate, batch, key);
  if (!keep_predictions) return Access::results(tally);
  const Variant& variant = variant_for(Task::evaluate, shards_.own(batch));
  std::vector<Array> predictions;
  if (variant.outputs.predictions && !shards_.is_idle(batch)) {
    predictions.push_back(variant.compiled.output(*variant.outputs.predictions).to_array());
  }
  return Access::results(tally, alone ? std::move(predictions) : cluster_.gather(predictions));
}

const Compiled& Stepper::prepare(Task task, Batch batch) {
  if (task == Task::step && cluster_.size() > 1) task = Task::accumulate;
  return variant_for(task, shards_.own(batch)).compiled;
}

MemoryNeed Stepper::memory(Task task, Batch batch) {
  if (cluster_.size() > 1) task = Task::accumulate;
  return memory_need(recipe_, task, argument_types(shards_.own(batch)), slots_);
}

Stepper::Variant& Stepper::variant_for(Task task, Batch batch) {
  for (Variant& variant : variants_) {
    if (variant.task == task && have_types(batch, variant.types)) return variant;
  }
  if (examples_in(batch) == 0) {
    fail("Trainer: the batch has no examples: its first array is {}", to_text(type_of(*batch[0])));
  }
  const std::vector<Type> types = argument_types(batch);
  const StepGraph traced = trace(task, types);
  Variant& variant = variants_.emplace_back(compile(traced, task, types));
  if (task != Task::accumulate) return variant;
  updated_state_.clear();
  for (const ir::Update& update : traced.graph.updates) {
    const ir::Input& input = traced.graph.inputs[update.input];
    if (!input.name.starts_with(slot_prefix)) updated_state_.push_back(&locate(input));
  }
  return variant;
}

StepGraph Stepper::trace(Task task, std::span<const Type> types) {
  StepGraph traced;
  try {
    traced = trace_step(recipe_, task, types);
  } catch (const Error& error) {
    if (unconfirmed_checkpoint_.empty()) throw;
    fail("{}\n  The weights were loaded from {}", error.what(), unconfirmed_checkpoint_);
  }
  if (task == Task::evaluate) return traced;

  ModelNames names{.tensors = traced.tensors};
  for (const TrainedWeight& weight : traced.trained) names.trained.push_back(weight.name);
  if (model_ && names != *model_) {
    if (!unconfirmed_checkpoint_.empty()) {
      fail("{}: it is a checkpoint of another model: {}", unconfirmed_checkpoint_,
           difference(names, *model_, "the checkpoint"));
    }
    fail("Trainer: all batches must train the same weights: for this one {}",
         difference(names, *model_, "an earlier batch"));
  }
  model_ = std::move(names);
  unconfirmed_checkpoint_.clear();
  trained_ = traced.trained;
  return traced;
}

Stepper::Variant Stepper::compile(const StepGraph& traced, Task task, std::vector<Type> types) {
  check_memory(traced.graph, weights(), slots_);
  return {task, std::move(types), traced.outputs, traced.is_sum,
          Compiled(traced.graph, weights().target(), std::bind_front(&Stepper::locate, this))};
}

Buffer& Stepper::locate(const ir::Input& input) {
  return (input.name.starts_with(slot_prefix) ? slots_ : weights()).buffer_for(input);
}

void Stepper::expect_model(ModelNames names, std::string path) {
  model_ = std::move(names);
  if (!has_traced()) unconfirmed_checkpoint_ = std::move(path);
}

void Stepper::upload_coefficients(Buffer& buffer) {
  const std::size_t count = coefficients_.size() / recipe_.groups.size();
  for (std::size_t i = 0; i < recipe_.groups.size(); ++i) {
    rate_ = recipe_.rule->fill(std::span(coefficients_).subspan(i * count, count), counters_.steps,
                               recipe_.groups[i]);
  }
  buffer.write(std::as_bytes(std::span(coefficients_)));
}

Tally Stepper::run(Variant& variant, Batch batch, std::uint64_t key, const Meanwhile& meanwhile) {
  Compiled& compiled = variant.compiled;
  if (variant.task == Task::step) upload_coefficients(compiled.argument(batch.size()));
  compiled.upload(batch);
  compiled.set_random_key(key);
  compiled.run();
  if (meanwhile) meanwhile(compiled);

  const OutputPositions& outputs = variant.outputs;
  const double loss = read_scalar(compiled, outputs.loss, 0);
  const double norm = read_scalar(compiled, outputs.gradient_norm, 0);
  const bool is_finite = std::isfinite(loss) && std::isfinite(norm);
  if (!is_finite && !recipe_.conventions.allows_non_finite_loss) {
    fail_not_finite(variant, batch, key);
  }
  if (variant.task == Task::step) gradient_norm_ = outputs.gradient_norm ? norm : NAN;

  const std::int64_t examples = examples_in(batch);
  const double terms = read_scalar(compiled, outputs.terms, static_cast<double>(examples));
  const double weight = variant.is_sum ? 1 : terms;
  return {.is_sum = variant.is_sum,
          .examples = examples,
          .batches = weight != 0 ? 1 : 0,
          .weight = weight,
          .total = weight * loss,
          .judged = outputs.correct ? terms : 0,
          .correct = read_scalar(compiled, outputs.correct, 0)};
}

void Stepper::fail_not_finite(const Variant& variant, Batch batch, std::uint64_t key) {
  const double loss = read_scalar(variant.compiled, variant.outputs.loss, 0);
  const double norm = read_scalar(variant.compiled, variant.outputs.gradient_norm, 0);
  const std::string cause =
      find_non_finite(recipe_, variant.task, variant.types, std::bind_front(&Stepper::locate, this),
                      [&](Compiled& probe) {
                        probe.upload(batch);
                        probe.set_random_key(key);
                      });
  const double value = std::isfinite(loss) ? norm : loss;
  fail("the {} is {} {}: {}. This batch has changed nothing",
       std::isfinite(loss) ? "gradient's norm" : "loss", std::isnan(value) ? "NaN" : "infinite",
       variant.task == Task::evaluate ? fmt::format("in evaluation after step {}", counters_.steps)
                                      : fmt::format("in step {}", counters_.steps + 1),
       cause);
}

void Stepper::apply_accumulated() {
  if (!apply_) apply_.emplace(compile(trace_apply(recipe_, trained_), Task::step, {}));
  share_accumulated();
  Compiled& compiled = apply_->compiled;
  const Accumulated& accumulated = counters_.accumulated;
  const float factor = accumulated.is_sum || accumulated.terms == 0 ? 1 : 1 / accumulated.terms;
  compiled.argument(0).write(std::as_bytes(std::span(&factor, 1)));
  upload_coefficients(compiled.argument(1));
  compiled.run();

  gradient_norm_ = read_scalar(compiled, apply_->outputs.gradient_norm, NAN);
  if (recipe_.clip_norm && !std::isfinite(gradient_norm_)) {
    discard_accumulated();
    fail(
        "the norm of the accumulated gradients overflows in step {}. They were dropped, and the "
        "weights are as before",
        counters_.steps + 1);
  }
  counters_.accumulated = {};
  ++counters_.steps;
}

Array Stepper::accumulator(std::string_view name) const {
  const Store::Entry* weight = weights().find(name);
  if (weight == nullptr || (model_ && !std::ranges::binary_search(model_->trained, name))) {
    fail("Trainer::accumulator: {:?} is not a weight that is being trained", name);
  }
  const Accumulated& accumulated = counters_.accumulated;
  const Store::Entry* slot = slots_.find(slot_name(accumulator_slot, name));
  if (slot == nullptr) return {DType::f32, weight->stored.type.shape};
  Array gradient = slot->buffer->to_array();
  if (cluster_.size() > 1) {
    cluster_.meet(Cluster::Purpose::sum, [] { return Cluster::Share{}; });
    cluster_.sum(gradient.data<float>());
  }
  if (accumulated.is_sum || accumulated.terms == 0) return gradient;
  // The examples that are still to come are taken to have as many terms each as these.
  const double all_terms = accumulated.terms * static_cast<double>(accumulated.logical_batch) /
                           static_cast<double>(accumulated.examples);
  for (float& element : gradient.data<float>()) element /= all_terms;
  return gradient;
}

std::span<Buffer* const> Stepper::accumulators() {
  static const std::string prefix = slot_name(accumulator_slot, "");
  accumulators_.clear();
  for (const auto& [name, slot] : slots_.entries()) {
    if (name.starts_with(prefix)) accumulators_.push_back(slot.buffer.get());
  }
  return accumulators_;
}

void Stepper::clear_accumulators() {
  for (Buffer* accumulator : accumulators()) fill_with_zeros(*accumulator);
  counters_.accumulated = {};
}

void Stepper::discard_accumulated() {
  if (counters_.accumulated.examples > 0) clear_accumulators();
}

void Stepper::reset() {
  for (const auto& [name, slot] : slots_.entries()) fill_with_zeros(*slot.buffer);
  counters_ = {.seed = counters_.seed};
  evaluations_ = 0;
}

Batch Stepper::borrow(const std::vector<Array>& arrays) {
  borrowed_.resize(arrays.size());
  for (std::size_t i = 0; i < arrays.size(); ++i) borrowed_[i] = &arrays[i];
  return borrowed_;
}

}  // namespace detail
}  // namespace einloom

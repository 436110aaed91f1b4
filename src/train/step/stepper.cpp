#include "train/step/stepper.h"

#include <algorithm>
#include <cmath>

#include "base/array.h"
#include "base/error.h"
#include "base/random.h"
#include "ops/adapters.h"
#include "train/step/diagnosis.h"
#include "train/step/memory.h"

namespace einloom {
namespace {

constexpr std::uint64_t training_stream = named_key(0, "training");
constexpr std::uint64_t evaluation_stream = named_key(0, "evaluation");

constexpr std::string_view taken_as_zeros =
    "The step took such elements as zeros. With clip_norm, such a batch would change nothing";

std::int64_t examples_in(Batch batch) { return batch.empty() ? 1 : rows_in(batch[0]->shape()); }

double read_scalar(const Compiled& compiled, std::optional<int> output, double otherwise) {
  return output ? compiled.scalar(*output) : otherwise;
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
      counters_{.seed = weights().seed()} {
  if (!cluster.leads()) weights().leave_saving_to_leader();
}

Results Stepper::train(std::int64_t logical_batch, Batch batch, const Meanwhile& meanwhile,
                       BatchRows rows) {
  const bool alone = cluster_.size() == 1;
  const bool whole = counters_.accumulated.examples == 0 && examples_in(batch) >= logical_batch;
  const Task task = whole && alone ? Task::step : Task::accumulate;
  if (!counters_.stream) counters_.stream = weights().take_stream();
  const std::uint64_t key = key_of(training_stream);
  Tally tally = alone ? run(variant_for(task, batch), batch, key, meanwhile)
                      : run_shard(task, batch, key, rows);
  ++counters_.batches;
  evaluations_ = 0;
  if (task == Task::step) {
    ++counters_.steps;
  } else {
    Accumulated& accumulated = counters_.accumulated;
    if (accumulated.examples == 0) training_sums_.clear();
    training_sums_.add(tally, piece_sums_);
    accumulated = {logical_batch, accumulated.examples + tally.examples,
                   accumulated.terms + tally.weight, tally.is_sum};
    if (accumulated.examples >= logical_batch) apply_accumulated();
  }
  return Access::results(tally);
}

Results Stepper::evaluate(Batch batch, std::int64_t index, bool keep_predictions, bool continues,
                          BatchRows rows) {
  const bool alone = cluster_.size() == 1;
  const std::uint64_t key = random_bits(key_of(evaluation_stream), index);
  Tally tally = alone ? run(variant_for(Task::evaluate, batch), batch, key)
                      : run_shard(Task::evaluate, batch, key, rows);
  const Variant& variant = variant_for(Task::evaluate, shards_.own(batch));
  if (continues && !variant.obstacle_to_cutting.empty()) throw Error(variant.obstacle_to_cutting);
  if (!continues) evaluation_sums_.clear();
  evaluation_sums_.add(tally, piece_sums_);
  if (!keep_predictions) return Access::results(tally);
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
  const auto fits = [&](const Variant& variant) {
    return variant.task == task && have_types(batch, variant.types);
  };
  if (Variant* known = variants_.find(fits)) return *known;
  if (examples_in(batch) == 0) {
    fail("Trainer: the batch has no examples: its first array is {}", to_text(type_of(*batch[0])));
  }
  const std::vector<Type> types = argument_types(batch);
  const StepGraph traced = trace(task, types);
  Variant& variant = variants_.add(compile(traced, task, types));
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
  updated_ = traced.updated;
  tunings_ = distinct_tunings(trained_);
  coefficients_.resize(tunings_.size() * recipe_.rule->coefficient_count());
  return traced;
}

Stepper::Variant Stepper::compile(const StepGraph& traced, Task task, std::vector<Type> types) {
  if (task == Task::step && recipe_.rule->is_custom()) {
    custom_step_inputs_.clear();
    for (const ir::Input& input : traced.graph.inputs) custom_step_inputs_.insert(input.name);
    for (const auto& named : slots_.entries()) require_known_slot(named.first);
  }
  check_memory(traced.graph, weights(), slots_);
  return {task,
          std::move(types),
          traced.outputs,
          traced.indices,
          traced.is_sum,
          traced.obstacle_to_cutting,
          Compiled(traced.graph, weights().target(), std::bind_front(&Stepper::locate, this)),
          StateUpdates(weights(), traced.graph)};
}

void Stepper::require_known_slot(const std::string& name) const {
  if (custom_step_inputs_.empty() || custom_step_inputs_.contains(name) ||
      is_accumulator_name(name))
    return;
  fail("Trainer: the checkpoint holds the slot {:?}, but {} no longer asks for it", name,
       recipe_.rule->name());
}

Buffer& Stepper::locate(const ir::Input& input) {
  return (input.name.starts_with(slot_prefix) ? slots_ : weights()).buffer_for(input);
}

void Stepper::expect_model(ModelNames names, std::string path) {
  model_ = std::move(names);
  if (!has_traced()) unconfirmed_checkpoint_ = std::move(path);
}

bool Stepper::trains(std::string_view name) const {
  return model_ && std::ranges::binary_search(model_->trained, name);
}

std::uint64_t Stepper::key_of(std::uint64_t purpose) const {
  const std::int64_t stream = counters_.stream.value_or(0);
  const std::uint64_t seed = stream == 0 ? counters_.seed : random_bits(counters_.seed, stream);
  return random_bits(seed ^ purpose, counters_.batches);
}

// In every step, since a load in between changes these.
void Stepper::mark_trained() {
  for (std::size_t i = 0; i < trained_.size(); ++i) {
    const TrainedWeight& weight = trained_[i];
    if (i == trained_entries_.size()) trained_entries_.push_back(&weights().at(weight.name));
    Store::Entry& entry = *trained_entries_[i];
    entry.source = Store::Source::training;
    entry.trained = true;
    entry.saved = false;
    if (!recipe_.lora) continue;
    if (is_adapter_name(weight.name)) weights().set_alpha(entry, recipe_.lora->alpha);
    entry.goes_with_adapters = !is_adapter_name(weight.name);
  }
  for (const std::string& name : updated_) {
    if (recipe_.lora) weights().at(name).goes_with_adapters = true;
  }
}

void Stepper::upload_coefficients(Buffer& buffer) {
  const std::size_t count = recipe_.rule->coefficient_count();
  for (std::size_t i = 0; i < tunings_.size(); ++i) {
    rate_ = recipe_.rule->fill(std::span(coefficients_).subspan(i * count, count), counters_.steps,
                               tunings_[i]);
  }
  buffer.write(std::as_bytes(std::span(coefficients_)));
}

Tally Stepper::run(Variant& variant, Batch batch, std::uint64_t key, const Meanwhile& meanwhile) {
  Compiled& compiled = variant.compiled;
  if (recipe_.lora) alphas_.require(weights(), *recipe_.lora, "Trainer");
  if (variant.task == Task::step) {
    upload_coefficients(compiled.argument(batch.size()));
    mark_trained();
  }
  compiled.upload(batch);
  compiled.set_random_key(key);
  compiled.run();
  if (meanwhile) meanwhile(compiled);

  variant.indices.report(compiled);
  const OutputPositions& outputs = variant.outputs;
  const double loss = read_scalar(compiled, outputs.loss, 0);
  const double norm = read_scalar(compiled, outputs.gradient_norm, 0);
  const bool changed_nothing = !std::isfinite(loss) || (recipe_.clip_norm && !std::isfinite(norm));
  if (variant.task != Task::evaluate && !changed_nothing) variant.states.mark_trained();
  gradient_flaw_.clear();
  if (!std::isfinite(loss) || !std::isfinite(norm)) handle_not_finite(variant, batch, key);
  if (variant.task == Task::step) gradient_norm_ = norm;

  piece_sums_.resize(outputs.loss_sums);
  for (std::size_t i = 0; i < outputs.loss_sums; ++i)
    piece_sums_[i] = static_cast<float>(compiled.scalar(outputs.first_loss_sum + i));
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

std::string Stepper::describe_gradient_flaw(const Variant& variant) const {
  const double norm = variant.compiled.scalar(*variant.outputs.gradient_norm);
  const double culprit = variant.compiled.scalar(*variant.outputs.culprit);
  return fmt::format(
      "the {} is {} in step {}",
      culprit < 0 ? "gradient's norm"
                  : fmt::format("gradient of {:?}", trained_[static_cast<int>(culprit)].name),
      std::isnan(norm) ? "NaN" : "infinite", counters_.steps + 1);
}

void Stepper::handle_not_finite(const Variant& variant, Batch batch, std::uint64_t key) {
  const double loss = read_scalar(variant.compiled, variant.outputs.loss, 0);
  if (std::isfinite(loss)) gradient_flaw_ = describe_gradient_flaw(variant);
  if (recipe_.conventions.allows_non_finite_loss) return;
  const std::string cause =
      find_non_finite(recipe_, variant.task, variant.types, std::bind_front(&Stepper::locate, this),
                      [&](Compiled& probe) {
                        probe.upload(batch);
                        probe.set_random_key(key);
                      });
  const std::string when = variant.task == Task::evaluate
                               ? fmt::format("in evaluation after step {}", counters_.steps)
                               : fmt::format("in step {}", counters_.steps + 1);
  const std::string flaw =
      std::isfinite(loss)
          ? gradient_flaw_
          : fmt::format("the loss is {} {}", std::isnan(loss) ? "NaN" : "infinite", when);
  // `run_shard` says what follows from it.
  if (variant.task == Task::accumulate && cluster_.size() > 1) fail("{}: {}", flaw, cause);
  if (!std::isfinite(loss) || recipe_.clip_norm)
    fail("{}: {}. This batch has changed nothing", flaw, cause);
  ++counters_.batches;
  // To know that all are finite before it adds one, a step would have to hold all its gradients.
  if (variant.task == Task::accumulate)
    drop_logical_batch(fmt::format("{}: {}", flaw, cause), examples_in(batch));
  ++counters_.steps;
  fail("{}: {}. {}", flaw, cause, taken_as_zeros);
}

void Stepper::apply_accumulated() {
  if (!apply_ || slots_.entries().size() != slots_of_apply_) {
    apply_.emplace(compile(trace_apply(recipe_, trained_, slots_), Task::step, {}));
    slots_of_apply_ = slots_.entries().size();
  }
  share_accumulated();
  Compiled& compiled = apply_->compiled;
  const Accumulated& accumulated = counters_.accumulated;
  const float factor = accumulated.is_sum || accumulated.terms == 0 ? 1 : 1 / accumulated.terms;
  compiled.argument(0).write(std::as_bytes(std::span(&factor, 1)));
  upload_coefficients(compiled.argument(1));
  mark_trained();
  compiled.run();

  gradient_norm_ = compiled.scalar(*apply_->outputs.gradient_norm);
  const bool is_finite = std::isfinite(gradient_norm_);
  if (!is_finite) gradient_flaw_ = describe_gradient_flaw(*apply_);
  if (!is_finite && recipe_.clip_norm)
    drop_logical_batch(fmt::format("{}: the sum over its batches overflows", gradient_flaw_));
  counters_.accumulated = {};
  ++counters_.steps;
  if (!is_finite && !recipe_.conventions.allows_non_finite_loss)
    fail("{}: the sum over its batches overflows. {}", gradient_flaw_, taken_as_zeros);
}

Array Stepper::summed_slot(const std::string& name) const {
  Array values = slots_.find(name)->buffer->to_array();
  if (cluster_.size() > 1) {
    cluster_.meet(Cluster::Purpose::sum, [] { return Cluster::Share{}; });
    cluster_.sum(values.data<float>());
  }
  return values;
}

Array Stepper::accumulator(std::string_view name) const {
  const Store::Entry* weight = weights().find(name);
  if (weight == nullptr || (model_ && !trains(name))) {
    fail("Trainer::accumulator: {:?} is not a weight that is being trained", name);
  }
  const Accumulated& accumulated = counters_.accumulated;
  Array gradient(DType::f32, weight->stored.type.shape);
  for (std::size_t part = 0; part == 0 || slots_.find(term_count_name(part)) != nullptr; ++part) {
    if (slots_.find(accumulator_name(part, name)) == nullptr) continue;
    double terms = accumulated.is_sum ? 0 : accumulated.terms;
    if (part > 0) terms = summed_slot(term_count_name(part)).item();
    // The examples that are still to come are taken to have as many terms each as these.
    const double all_terms = terms == 0 ? 1
                                        : terms * static_cast<double>(accumulated.logical_batch) /
                                              static_cast<double>(accumulated.examples);
    const Array share = summed_slot(accumulator_name(part, name));
    std::ranges::transform(gradient.data<float>(), share.data<float>(),
                           gradient.data<float>().begin(),
                           [&](float sum, float element) { return sum + element / all_terms; });
  }
  return gradient;
}

std::span<Buffer* const> Stepper::accumulators() {
  accumulators_.clear();
  for (const auto& [name, slot] : slots_.entries()) {
    if (is_accumulator_name(name)) accumulators_.push_back(slot.buffer.get());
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

void Stepper::drop_logical_batch(std::string_view reason, std::int64_t more_examples) {
  const std::int64_t examples = counters_.accumulated.examples + more_examples;
  clear_accumulators();
  fail(
      "{}. The logical batch was dropped, with the {} example{} that it held. The weights are as "
      "before",
      reason, examples, examples == 1 ? "" : "s");
}

void Stepper::reset() {
  for (const auto& [name, slot] : slots_.entries()) fill_with_zeros(*slot.buffer);
  counters_ = {.seed = counters_.seed, .stream = counters_.stream};
  training_sums_.clear();
  evaluations_ = 0;
}

Batch Stepper::borrow(const std::vector<Array>& arrays) {
  borrowed_.resize(arrays.size());
  for (std::size_t i = 0; i < arrays.size(); ++i) borrowed_[i] = &arrays[i];
  return borrowed_;
}

}  // namespace detail
}  // namespace einloom

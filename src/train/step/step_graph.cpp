#include "train/step/step_graph.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/names.h"
#include "ops/adapters.h"
#include "ops/primitives.h"
#include "passes/gradient.h"
#include "passes/recomputation.h"
#include "runtime/adapter_file.h"
#include "runtime/missing_state.h"
#include "runtime/unused_tensors.h"
#include "train/step/loss_parts.h"
#include "train/step/rounding.h"

namespace einloom {
namespace {

class StepTracer {
 public:
  StepTracer(const Recipe& recipe, bool training)
      : recipe_(recipe),
        builder_(std::make_shared<Builder>(
            Access::store(recipe.weights).trace_options(training, recipe.lora))) {}

  StepGraph step(Task task, std::span<const Type> batch, const Inspect& inspect) {
    const Loss loss = trace_loss(batch);
    const Call call(*builder_, "optimizer", Here::current());
    const Tensor terms = report(loss, batch.empty() ? 1 : rows_in(batch.front().shape));
    if (task == Task::evaluate) result_.outputs.predictions = output(loss.predictions);
    const std::vector<LossPart> parts = parts_of(task, batch, terms);
    const Tensor in_range = result_.indices.trace(*builder_, outputs_);
    const bool always_updates = recipe_.conventions.always_updates_state;
    if (always_updates) updates_ = builder_->graph().updates;
    if (task != Task::evaluate) {
      declare_trained(choose_trained(builder_->graph(), recipe_.groups, recipe_.lora.has_value()));
      differentiate(parts);
      proceed_ = abs(loss_) < INFINITY;
      if (in_range.defined()) proceed_ = proceed_ && in_range;
      if (recipe_.clip_norm) check_gradients_first();
      if (!always_updates) guard_model_updates();
      task == Task::accumulate ? accumulate(parts) : optimize();
    }
    if (inspect) std::ranges::copy(inspect(*builder_, loss_, norm_), std::back_inserter(outputs_));
    return finish();
  }

  StepGraph apply(std::span<const TrainedWeight> trained, const Store& slots) {
    const Call call(*builder_, "optimizer", Here::current());
    std::vector<Tensor> factors = {builder_->argument({DType::f32, {}})};
    std::vector<Tensor> used;
    while (slots.find(term_count_name(factors.size())) != nullptr) {
      const Tensor count = used.emplace_back(slot(term_count_name(factors.size()), {}));
      factors.push_back(1 / where(count == 0, 1, count));
    }
    declare_trained({trained.begin(), trained.end()});
    for (std::size_t i = 0; i < trained.size(); ++i) {
      Tensor total;
      for (std::size_t part = 0; part < factors.size(); ++part) {
        const std::string name = accumulator_name(part, trained[i].name);
        if (slots.find(name) == nullptr) continue;
        const Tensor share = used.emplace_back(slot(name, trained[i].type.shape)) * factors[part];
        total = total.defined() ? total + share : share;
      }
      gradients_.push_back({i, 0, total.defined() ? total : no_gradient(i)});
    }
    if (recipe_.clip_norm) check_gradients_first();
    optimize();
    if (recipe_.conventions.keeps_accumulators) return finish();
    for (const Tensor& accumulator : used) update(accumulator, full_like(accumulator, 0));
    return finish();
  }

  std::string fingerprint(std::span<const Type> batch) {
    const Loss loss = trace_loss(batch);
    Fingerprint all(loss.value, loss.terms, loss.reduction);
    std::map<std::string, Tensor> updates;
    for (const ir::Update& own : builder_->graph().updates)
      updates[builder_->graph().inputs[own.input].name] = builder_->tensor(own.value);
    for (const auto& [name, value] : updates) all.add(Fingerprint(name, value));
    if (recipe_.rule->is_custom()) all.add(fingerprint_of_rule());
    return fmt::format("{:016x}", all.value());
  }

 private:
  struct Gradient {
    std::size_t weight = 0;  // in `result_.trained`
    std::size_t part = 0;    // of the loss
    Tensor value;
  };

  Loss trace_loss(std::span<const Type> batch) {
    std::vector<Tensor> arguments;
    arguments.reserve(batch.size());
    for (const Type& type : batch) arguments.push_back(builder_->argument(type));
    Trace trace = builder_->trace();
    Loss loss = recipe_.loss(trace, arguments);
    if (recipe_.lora) {
      builder_->adapters()->check_targets("Trainer");
      check_adapters_fit(Access::store(recipe_.weights), builder_->graph(), "Trainer");
    }
    for (const Declared& declared : builder_->declared()) {
      const std::string& name = builder_->graph().inputs[declared.input].name;
      if (name.starts_with(slot_prefix)) {
        fail("Trainer: the name {:?} starts with {:?}, which is kept for the optimizer's state",
             name, slot_prefix);
      }
      result_.tensors.push_back(name);
    }
    for (const ir::Update& own : builder_->graph().updates)
      result_.updated.push_back(builder_->graph().inputs[own.input].name);
    check_new_states(Access::store(recipe_.weights), builder_->graph());
    std::vector<ir::Value> results;
    for (const Tensor& result : {loss.value, loss.terms, loss.correct, loss.predictions}) {
      if (result.defined()) results.push_back(builder_->value(result));
    }
    check_loaded_weights(Access::store(recipe_.weights), builder_->graph(), std::move(results));
    return loss;
  }

  Fingerprint fingerprint_of_rule() {
    std::vector<Tensor> coefficients(recipe_.rule->coefficient_count());
    for (Tensor& coefficient : coefficients) coefficient = builder_->argument({DType::f32, {}});
    Fingerprint all;
    for (const TrainedWeight& trained :
         choose_trained(builder_->graph(), recipe_.groups, recipe_.lora.has_value())) {
      const Tensor weight = builder_->argument({DType::f32, trained.type.shape});
      const Tensor gradient = builder_->argument({DType::f32, trained.type.shape});
      WeightSlots slots(*builder_, trained.name, trained.type.shape);
      all.add(recipe_.rule->apply(weight, gradient, slots, coefficients));
      for (const auto& [kind, own] : slots.all()) all.add(Fingerprint(kind, own.next));
    }
    return all;
  }

  const Origin& origin_of(const Tensor& weight) const {
    return *builder_->graph().producer(builder_->value(weight)).origin;
  }

  std::optional<int> output(const Tensor& tensor) {
    if (!tensor.defined()) return std::nullopt;
    outputs_.push_back(tensor);
    return static_cast<int>(outputs_.size()) - 1;
  }

  Tensor scalar(const Tensor& member, std::string_view name) const {
    if (!member.defined()) return {};
    builder_->value(member);
    if (type_of(member).elements() != 1) {
      fail("Trainer: Loss::{} must be a scalar, but is {}", name, to_text(member));
    }
    return Loss(member.as(DType::f32)).value;
  }

  /// Makes outputs of the loss's scalars, and returns its number of terms.
  Tensor report(const Loss& loss, std::int64_t examples) {
    if (!loss.value.defined()) fail("Trainer: Loss::value was never given a value");
    loss_ = scalar(loss.value, "value");
    const Tensor terms = scalar(loss.terms, "terms");
    result_.is_sum = loss.reduction == Loss::Reduction::sum;
    result_.outputs.loss = output(loss_);
    result_.outputs.terms = output(terms);
    result_.outputs.correct = output(scalar(loss.correct, "correct"));
    return terms.defined() ? terms : full_like(loss_, static_cast<double>(examples));
  }

  void declare_trained(std::vector<TrainedWeight> trained) {
    result_.trained = std::move(trained);
    for (const TrainedWeight& weight : result_.trained)
      weights_.push_back(builder_->declare(ir::Role::weight, weight.name, weight.type, {}));
  }

  std::vector<LossPart> parts_of(Task task, std::span<const Type> batch, const Tensor& terms) {
    if (task == Task::step) return {{{loss_}, {full_like(loss_, 1)}}};
    SplitLoss split = split_loss(loss_, result_.is_sum ? Tensor{} : terms,
                                 batch.empty() ? 1 : rows_in(batch.front().shape));
    if (task == Task::accumulate && !split.obstacle.empty()) throw Error(split.obstacle);
    result_.obstacle_to_cutting = std::move(split.obstacle);
    result_.outputs.first_loss_sum = outputs_.size();
    result_.outputs.loss_sums = split.sums.size();
    outputs_.insert(outputs_.end(), split.sums.begin(), split.sums.end());
    return std::move(split.parts);
  }

  void check_recomputed_groups() const {
    if (recipe_.recompute.empty()) return;
    const std::vector<std::string> groups = group_names(builder_->graph());
    if (const std::string* pattern = unmatched_pattern(recipe_.recompute, groups)) {
      fail("Trainer: the pattern {:?} to recompute matches no group. The loss opens {}", *pattern,
           listed_names(groups));
    }
  }

  Tensor no_gradient(std::size_t weight) const {
    return literal(*builder_, 0, {DType::f32, result_.trained[weight].type.shape});
  }

  void differentiate(std::span<const LossPart> parts) {
    check_recomputed_groups();
    std::vector<bool> reached(weights_.size());
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (parts[part].scalars.empty()) continue;
      const std::vector<Tensor> gradients =
          backpropagate(parts[part].scalars, parts[part].seeds, weights_, recipe_.recompute);
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (!gradients[i].defined() && !recipe_.conventions.allows_unreached_weights) continue;
        gradients_.push_back({i, part, gradients[i].defined() ? gradients[i] : no_gradient(i)});
        reached[i] = true;
      }
    }
    std::vector<std::string> unreached;
    for (std::size_t i = 0; i < reached.size(); ++i) {
      if (!reached[i]) unreached.push_back(result_.trained[i].name);
    }
    if (unreached.empty()) return;
    const auto first = std::find(reached.begin(), reached.end(), false) - reached.begin();
    fail(
        "{}: no gradient reaches {}: the loss does not depend on it, or only through detach, "
        "integers or comparisons. Use it in the loss, or freeze it with a ParameterGroup",
        to_text(origin_of(weights_[first])), listed_names(unreached));
  }

  /// Adds the gradient to the norm, and gives the squares of its elements.
  Tensor measure(const Gradient& gradient) {
    // An overflow here is reported at the line that asks for the weight.
    Origin origin = origin_of(weights_[gradient.weight]);
    origin.call =
        fmt::format("the norm of the gradient by {:?}", result_.trained[gradient.weight].name);
    const OriginScope scope(*builder_, std::make_shared<const Origin>(std::move(origin)));
    Tensor squares = gradient.value * gradient.value;
    // Under the guard of the update, the two make one loop that is skipped or run as a whole.
    const bool joins_update = !recipe_.clip_norm && proceed_.defined();
    totals_.push_back(sum(joins_update ? where(proceed_, squares, 0) : squares));
    return squares;
  }

  /// Once all gradients are measured.
  void output_norm() {
    Tensor total = totals_.front();
    Tensor culprit = full_like(total, -1);
    for (std::size_t i = 0; i < totals_.size(); ++i) {
      if (i > 0) total = total + totals_[i];
      culprit = where(totals_[i] < INFINITY, culprit, static_cast<double>(gradients_[i].weight));
    }
    norm_ = sqrt(total);
    result_.outputs.gradient_norm = output(norm_);
    result_.outputs.culprit = output(culprit);
  }

  void check_gradients_first() {
    for (const Gradient& gradient : gradients_) measure(gradient);
    output_norm();
    proceed_ = proceed_.defined() ? proceed_ && norm_ < INFINITY : norm_ < INFINITY;
  }

  void update(const Tensor& current, const Tensor& next) {
    const Tensor guarded = proceed_.defined() ? where(proceed_, next, current) : next;
    const int input =
        builder_->graph().producer(builder_->value(current)).get<ir::InputSlot>().index;
    updates_.push_back({input, builder_->value(guarded.as(current.dtype()))});
  }

  void guard_model_updates() {
    const std::vector<Declared> declared = builder_->declared();
    for (const ir::Update& own : builder_->graph().updates) {
      update(std::ranges::find(declared, own.input, &Declared::input)->tensor,
             builder_->tensor(own.value));
    }
  }

  Tensor slot(const std::string& name, const Shape& shape) {
    return builder_->declare(ir::Role::state, name, {DType::f32, shape}, init::zeros);
  }

  void accumulate(std::span<const LossPart> parts) {
    for (const Gradient& gradient : gradients_) {
      const TrainedWeight& weight = result_.trained[gradient.weight];
      const Tensor total = slot(accumulator_name(gradient.part, weight.name), weight.type.shape);
      if (!recipe_.clip_norm) measure(gradient);
      update(total, total + gradient.value);
    }
    if (!recipe_.clip_norm) output_norm();
    for (std::size_t part = 1; part < parts.size(); ++part) {
      const Tensor count = slot(term_count_name(part), {});
      if (parts[part].count.defined()) update(count, count + parts[part].count);
    }
  }

  void optimize() {
    const std::vector<Tuning> tunings = distinct_tunings(result_.trained);
    const int count = recipe_.rule->coefficient_count();
    const Tensor packed = builder_->argument({DType::f32, {std::ssize(tunings) * count}});
    std::vector<Tensor> coefficients(packed.size(0));
    for (std::int64_t i = 0; i < std::ssize(coefficients); ++i) coefficients[i] = packed[i];

    constexpr double norm_floor = 1e-6;  // as in PyTorch's clip_grad_norm_
    const Tensor clip =
        recipe_.clip_norm ? minimum(*recipe_.clip_norm / (norm_ + norm_floor), 1) : Tensor{};
    for (const Gradient& gradient : gradients_) {
      const TrainedWeight& trained = result_.trained[gradient.weight];
      const auto tuning = std::ranges::find(tunings, trained.tuning) - tunings.begin();
      optimize_one(trained, weights_[gradient.weight],
                   clip.defined() ? gradient.value * clip
                                  : where(measure(gradient) < INFINITY, gradient.value, 0),
                   std::span(coefficients).subspan(tuning * count, count));
    }
    if (!recipe_.clip_norm) output_norm();
    if (recipe_.rule->is_custom())
      recipe_.rule->check_used(used_among(coefficients, count), tunings);
  }

  /// For each of a rule's `count` coefficients, whether an update depends on it in any tuning.
  std::vector<bool> used_among(std::span<const Tensor> coefficients, int count) const {
    std::vector<ir::Value> values(updates_.size());
    std::ranges::transform(updates_, values.begin(), &ir::Update::value);
    const std::vector<bool> needed = ir::needed_by(builder_->graph(), values);
    std::vector<bool> used(count);
    for (std::size_t i = 0; i < coefficients.size(); ++i) {
      if (needed[builder_->value(coefficients[i]).node]) used[i % count] = true;
    }
    return used;
  }

  void optimize_one(const TrainedWeight& trained, const Tensor& weight, const Tensor& gradient,
                    std::span<const Tensor> coefficients) {
    const DType dtype = weight.dtype();
    const Tensor master = dtype == DType::f32
                              ? Tensor{}
                              : slot(slot_name(master_slot, trained.name), trained.type.shape);
    Tensor exact = weight;
    if (master.defined()) {
      // A master copy that does not round to its weight is new, or the weight has been set since.
      const Tensor is_current = dithered(master, dtype) == weight || master.as(dtype) == weight;
      exact = where(is_current, master, weight.as(DType::f32));
    }

    WeightSlots slots(*builder_, trained.name, trained.type.shape);
    const Tensor next = recipe_.rule->apply(exact, gradient, slots, coefficients);
    for (const auto& [kind, own] : slots.all()) update(own.current, own.next);
    if (master.defined()) update(master, next);
    update(weight, master.defined() ? dithered(next, dtype) : next);
  }

  StepGraph finish() {
    result_.graph = builder_->finish(outputs_);
    result_.graph.updates = updates_;  // in place of the model's own, which have no guard
    return std::move(result_);
  }

  const Recipe& recipe_;
  std::shared_ptr<Builder> builder_;
  StepGraph result_;
  Tensor loss_, norm_;
  Tensor proceed_;               // whether to update anything
  std::vector<Tensor> weights_;  // in the order of `result_.trained`
  std::vector<Gradient> gradients_;
  std::vector<Tensor> totals_;  // of the squares of each
  std::vector<Tensor> outputs_;
  std::vector<ir::Update> updates_;
};

}  // namespace

StepGraph trace_step(const Recipe& recipe, Task task, std::span<const Type> batch,
                     const Inspect& inspect) {
  return StepTracer(recipe, /*training=*/task != Task::evaluate).step(task, batch, inspect);
}

StepGraph trace_apply(const Recipe& recipe, std::span<const TrainedWeight> trained,
                      const Store& slots) {
  return StepTracer(recipe, /*training=*/true).apply(trained, slots);
}

std::string fingerprint_of_loss(const Recipe& recipe, std::span<const Type> batch) {
  return StepTracer(recipe, /*training=*/true).fingerprint(batch);
}

}  // namespace einloom

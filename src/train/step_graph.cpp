#include "train/step_graph.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/names.h"
#include "ops/adapters.h"
#include "ops/primitives.h"
#include "passes/gradient.h"
#include "passes/recomputation.h"

namespace einloom {
namespace {

bool matches(const ParameterGroup& group, const std::string& name) {
  return name_matches(group.names, name);
}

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
    const bool always_updates = recipe_.conventions.always_updates_state;
    if (always_updates) updates_ = builder_->graph().updates;
    if (task == Task::evaluate) {
      result_.outputs.predictions = output(loss.predictions);
    } else {
      choose_trained();
      const bool unaveraged = task == Task::accumulate && !result_.is_sum;
      differentiate(unaveraged ? terms : full_like(loss_, 1));
      decide_whether_to_update();
      if (!always_updates) guard_model_updates();
      if (task == Task::accumulate) accumulate();
      if (task == Task::step) optimize();
    }
    if (inspect) std::ranges::copy(inspect(*builder_, loss_, norm_), std::back_inserter(outputs_));
    return finish();
  }

  StepGraph apply(std::span<const TrainedWeight> trained) {
    const Call call(*builder_, "optimizer", Here::current());
    const Tensor factor = builder_->argument({DType::f32, {}});
    result_.trained.assign(trained.begin(), trained.end());
    for (const TrainedWeight& weight : trained) {
      weights_.push_back(builder_->declare(ir::Role::weight, weight.name, weight.type, {}));
      gradients_.push_back(slot(accumulator_slot, weight) * factor);
    }
    decide_whether_to_update();
    optimize();
    if (recipe_.conventions.keeps_accumulators) return finish();
    for (const TrainedWeight& weight : trained) {
      const Tensor accumulator = slot(accumulator_slot, weight);
      update(accumulator, full_like(accumulator, 0));
    }
    return finish();
  }

 private:
  Loss trace_loss(std::span<const Type> batch) {
    std::vector<Tensor> arguments;
    arguments.reserve(batch.size());
    for (const Type& type : batch) arguments.push_back(builder_->argument(type));
    Trace trace = builder_->trace();
    Loss loss = recipe_.loss(trace, arguments);
    if (recipe_.lora) builder_->adapters()->check_targets("Trainer");
    for (const Declared& declared : builder_->declared()) {
      const std::string& name = builder_->graph().inputs[declared.input].name;
      if (name.starts_with(slot_prefix)) {
        fail("Trainer: the name {:?} starts with {:?}, which is kept for the optimizer's state",
             name, slot_prefix);
      }
      result_.tensors.push_back(name);
    }
    return loss;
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

  void choose_trained() {
    const ir::Graph& graph = builder_->graph();
    std::vector<std::string> names;
    for (const Declared& declared : builder_->declared()) {
      const ir::Input& input = graph.inputs[declared.input];
      if (input.role != ir::Role::weight) continue;
      names.push_back(input.name);
      const auto group = std::ranges::find_if(
          recipe_.groups, [&](const ParameterGroup& each) { return matches(each, input.name); });
      const bool quantized = input.type.dtype == DType::u8;
      const bool is_base = recipe_.lora && !is_adapter_name(input.name);
      const bool updated =
          std::ranges::count(graph.updates, declared.input, &ir::Update::input) > 0;
      if (is_base && updated)
        fail("Trainer: the model updates {:?}, but LoRA keeps the base as it is. Make it a state",
             input.name);
      if (group->frozen || quantized || is_base) continue;
      if (updated) {
        fail(
            "Trainer: the model updates {:?}, and so would the optimizer. Freeze it, or make it a "
            "state",
            input.name);
      }
      result_.trained.push_back(
          {input.name, input.type, static_cast<int>(group - recipe_.groups.begin())});
      weights_.push_back(declared.tensor);
    }
    for (const ParameterGroup& group : std::span(recipe_.groups).first(recipe_.groups.size() - 1)) {
      if (std::ranges::any_of(names, std::bind_front(matches, group))) continue;
      fail("Trainer: the group {:?} matches no weight. The loss uses {}", group.names,
           listed_names(names));
    }
    if (weights_.empty()) {
      fail(
          "Trainer: there is nothing to train: the loss uses no weight that is neither frozen nor "
          "quantized");
    }
  }

  void check_recomputed_groups() const {
    if (recipe_.recompute.empty()) return;
    const std::vector<std::string> groups = group_names(builder_->graph());
    if (const std::string* pattern = unmatched_pattern(recipe_.recompute, groups)) {
      fail("Trainer: the pattern {:?} to recompute matches no group. The loss opens {}", *pattern,
           listed_names(groups));
    }
  }

  void differentiate(const Tensor& seed) {
    check_recomputed_groups();
    gradients_ = backpropagate({&loss_, 1}, {&seed, 1}, weights_, recipe_.recompute);
    std::vector<std::string> unreached;
    for (std::size_t i = 0; i < gradients_.size(); ++i) {
      if (gradients_[i].defined()) {
        gradients_[i] = gradients_[i].as(DType::f32);
      } else if (recipe_.conventions.allows_unreached_weights) {
        gradients_[i] = full_like(weights_[i], 0).as(DType::f32);
      } else {
        unreached.push_back(result_.trained[i].name);
      }
    }
    if (unreached.empty()) return;
    const auto first = std::ranges::find_if_not(gradients_, &Tensor::defined) - gradients_.begin();
    fail(
        "{}: no gradient reaches {}: the loss does not depend on it, or only through detach, "
        "integers or comparisons. Use it in the loss, or freeze it with a ParameterGroup",
        to_text(origin_of(weights_[first])), listed_names(unreached));
  }

  /// Gradients are checked only where their norm is needed anyway: otherwise each weight can be
  /// updated, and its gradient dropped, as soon as the backward pass reaches it.
  void decide_whether_to_update() {
    if (loss_.defined()) finite_ = abs(loss_) < INFINITY;
    if (!recipe_.clip_norm) return;
    Tensor squares;
    for (std::size_t i = 0; i < gradients_.size(); ++i) {
      // An overflow here is reported at the line that asks for the weight.
      Origin origin = origin_of(weights_[i]);
      origin.call = fmt::format("the norm of the gradient by {:?}", result_.trained[i].name);
      const OriginScope scope(*builder_, std::make_shared<const Origin>(std::move(origin)));
      const Tensor own = sum(gradients_[i] * gradients_[i]);
      squares = squares.defined() ? squares + own : own;
    }
    norm_ = sqrt(squares);
    result_.outputs.gradient_norm = output(norm_);
    finite_ = finite_.defined() ? finite_ && norm_ < INFINITY : norm_ < INFINITY;
  }

  void update(const Tensor& current, const Tensor& next) {
    const Tensor guarded = finite_.defined() ? where(finite_, next, current) : next;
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

  Tensor slot(std::string_view kind, const TrainedWeight& weight) {
    return builder_->declare(ir::Role::state, slot_name(kind, weight.name),
                             {DType::f32, weight.type.shape}, init::zeros);
  }

  void accumulate() {
    for (std::size_t i = 0; i < gradients_.size(); ++i) {
      const Tensor accumulator = slot(accumulator_slot, result_.trained[i]);
      update(accumulator, accumulator + gradients_[i]);
    }
  }

  void optimize() {
    const int count = recipe_.rule->coefficient_count();
    const Tensor packed = builder_->argument({DType::f32, {std::ssize(recipe_.groups) * count}});
    std::vector<Tensor> coefficients(packed.size(0));
    for (std::int64_t i = 0; i < std::ssize(coefficients); ++i) coefficients[i] = packed[i];

    constexpr double norm_floor = 1e-6;  // as in PyTorch's clip_grad_norm_
    const Tensor clip =
        norm_.defined() ? minimum(*recipe_.clip_norm / (norm_ + norm_floor), 1) : Tensor{};
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const TrainedWeight& trained = result_.trained[i];
      optimize_one(trained, weights_[i], clip.defined() ? gradients_[i] * clip : gradients_[i],
                   std::span(coefficients).subspan(trained.group * count, count));
    }
  }

  void optimize_one(const TrainedWeight& trained, const Tensor& weight, const Tensor& gradient,
                    std::span<const Tensor> coefficients) {
    std::vector<Tensor> moments;
    for (const std::string& kind : recipe_.rule->moment_names())
      moments.push_back(slot(kind, trained));
    // A master copy that no longer rounds to its weight is new, or the weight has been set since.
    const Tensor master = weight.dtype() == DType::f32 ? Tensor{} : slot(master_slot, trained);
    const Tensor exact =
        master.defined() ? where(master.as(weight.dtype()) == weight, master, weight.as(DType::f32))
                         : weight;

    std::vector<Tensor> next_moments = moments;
    const Tensor next = recipe_.rule->apply(exact, gradient, next_moments, coefficients);
    for (std::size_t i = 0; i < moments.size(); ++i) update(moments[i], next_moments[i]);
    if (master.defined()) update(master, next);
    update(weight, next);
  }

  StepGraph finish() {
    result_.graph = builder_->finish(outputs_);
    result_.graph.updates = updates_;  // in place of the model's own, which have no guard
    return std::move(result_);
  }

  const Recipe& recipe_;
  std::shared_ptr<Builder> builder_;
  StepGraph result_;
  Tensor loss_, norm_, finite_;
  std::vector<Tensor> weights_, gradients_;  // in the order of `result_.trained`
  std::vector<Tensor> outputs_;
  std::vector<ir::Update> updates_;
};

}  // namespace

std::string slot_name(std::string_view kind, std::string_view weight) {
  return fmt::format("{}{}/{}", slot_prefix, kind, weight);
}

StepGraph trace_step(const Recipe& recipe, Task task, std::span<const Type> batch,
                     const Inspect& inspect) {
  return StepTracer(recipe, /*training=*/task != Task::evaluate).step(task, batch, inspect);
}

StepGraph trace_apply(const Recipe& recipe, std::span<const TrainedWeight> trained) {
  return StepTracer(recipe, /*training=*/true).apply(trained);
}

}  // namespace einloom

// Optimizers, and hyper-parameters that change from step to step.
#pragma once

#include <einloom/tensor.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

namespace einloom::detail {
class CustomRule;
class WeightSlots;
}  // namespace einloom::detail

#pragma GCC visibility push(default)
namespace einloom {

/// A hyper-parameter: a number, or a function of how many optimizer steps came before.
class Schedule {
 public:
  /// The same at every step.
  Schedule(double constant) : constant_(constant) {}
  /// `function(0)` at the first step, `function(1)` at the second, and so on.
  template <class Function>
    requires(!std::is_same_v<Function, Schedule> &&
             std::is_invocable_r_v<double, Function&, std::int64_t>)
  Schedule(Function function) : function_(std::move(function)) {}

  /// The value after `step` steps.
  double operator()(WholeNumber step) const { return constant_ ? *constant_ : function_(step); }
  /// The number that it was made from, if it was.
  std::optional<double> constant() const { return constant_; }

 private:
  std::optional<double> constant_;
  std::function<double(std::int64_t)> function_;
};

/// Options of `cosine_decay`.
struct CosineOptions {
  /// The length of the whole schedule, warm-up included.
  std::int64_t steps = 0;
  /// The steps over which it rises, as in `warm_up`.
  std::int64_t warm_up = 0;
  /// Where it ends, and stays.
  double floor = 0;
};

/// Rises in equal parts, to be `peak` at the last of the first `steps` steps, and stays there.
Schedule warm_up(double peak, WholeNumber steps);
/// Warms up to `peak`, then falls along half a cosine.
Schedule cosine_decay(double peak, const CosineOptions& options);

/// Adam with decoupled weight decay. The arithmetic and the defaults are PyTorch's.
struct AdamW {
  /// The learning rate.
  Schedule rate = 1e-3;
  /// How much of the gradient's running mean a step keeps.
  Schedule beta1 = 0.9;
  /// How much of the gradient's running mean square a step keeps.
  Schedule beta2 = 0.999;
  /// Added to the root mean square.
  Schedule epsilon = 1e-8;
  /// A step shrinks the weights by `rate * weight_decay` of themselves.
  Schedule weight_decay = 0.01;
};

/// Stochastic gradient descent. The arithmetic and the defaults are PyTorch's.
struct SGD {
  /// The learning rate.
  Schedule rate = 1e-3;
  /// How much of its velocity a step keeps. With 0, no velocity is stored.
  Schedule momentum = 0;
  /// This multiple of the weights is added to the gradient.
  Schedule weight_decay = 0;
};

/// What the function of a `CustomOptimizer` knows about one weight. All tensors are f32.
class OptimizerStep {
 public:
  /// The weight's name.
  std::string name;
  /// Its value. For an f16 or bf16 weight, that is the master copy.
  Tensor weight;
  /// Its gradient, after accumulation and clipping. Every element is finite.
  Tensor gradient;
  /// A scalar: the learning rate, times the `rate_factor` of the weight's group.
  Tensor rate;
  /// A scalar: the optimizer's weight decay, or that of the weight's group.
  Tensor weight_decay;
  /// A scalar: the number of this step, from 1.
  Tensor step;

  /// A scalar: this step's value of one of `CustomOptimizer::hyper_parameters`.
  Tensor hyper_parameter(std::string_view key) const;
  /// Optimizer state of this weight, in its shape or in the given one. It starts as zeros. Assign
  /// the next value to the reference.
  Tensor& slot(std::string_view key);
  Tensor& slot(std::string_view key, const Shape& shape);

 private:
  friend class detail::CustomRule;
  OptimizerStep() = default;

  std::map<std::string, Tensor, std::less<>> hyper_parameters_;
  detail::WeightSlots* slots_ = nullptr;
};

/// An optimizer of your own. Its function is traced into the training step, once for each weight.
struct CustomOptimizer {
  /// Checkpoints store it, and only an optimizer of the same name resumes from them.
  std::string name;
  /// Returns the weight's next value.
  std::function<Tensor(OptimizerStep&)> update;
  /// The learning rate.
  Schedule rate = 1e-3;
  /// What it means is up to `update`.
  Schedule weight_decay = 0;
  /// Any others, by name. They change without a new compilation.
  std::map<std::string, Schedule> hyper_parameters = {};
};

/// One of the optimizers.
using Optimizer = std::variant<AdamW, SGD, CustomOptimizer>;

/// Weights that are trained differently from the rest. For each setting, the first group that
/// matches a weight and gives that setting decides.
struct ParameterGroup {
  /// A pattern for whole names, with the shell's `*`, `?` and `[...]`: "block.*.bias".
  std::string names;
  /// The factor on the optimizer's learning rate.
  std::optional<double> rate_factor;
  /// Replaces the optimizer's weight decay.
  std::optional<double> weight_decay;
  /// Whether they stay as they are, with no gradient and no optimizer state. Under LoRA, false
  /// trains them beside the adapters.
  std::optional<bool> frozen;
};

}  // namespace einloom
#pragma GCC visibility pop

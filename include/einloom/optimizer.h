// Optimizers, and hyper-parameters that change from step to step.
#pragma once

#include <einloom/types.h>

#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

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

/// One of the optimizers.
using Optimizer = std::variant<AdamW, SGD>;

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

#include "train/step/update_rule.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "train/step/custom_rule.h"

namespace einloom {
namespace {

class AdamWRule final : public UpdateRule {
 public:
  explicit AdamWRule(AdamW options) : options_(std::move(options)) {}

  std::string_view name() const override { return "AdamW"; }
  std::vector<std::string> moment_names() const override { return {"mean", "mean_square"}; }
  Schedules schedules() const override {
    return {{"rate", &options_.rate},
            {"beta1", &options_.beta1},
            {"beta2", &options_.beta2},
            {"epsilon", &options_.epsilon},
            {"weight_decay", &options_.weight_decay}};
  }
  int coefficient_count() const override { return count; }

  double fill(std::span<float> c, std::int64_t step, const Tuning& tuning) const override {
    const double base_rate = checked_value("AdamW: rate", options_.rate, step);
    const double beta1 = checked_value("AdamW: beta1", options_.beta1, step, 1);
    const double beta2 = checked_value("AdamW: beta2", options_.beta2, step, 1);
    const double epsilon = checked_value("AdamW: epsilon", options_.epsilon, step);
    const double decay = checked_value("AdamW: weight_decay", options_.weight_decay, step);
    const double rate = base_rate * tuning.rate_factor;
    // Both bias corrections move out of the quotient, and into its factor and its epsilon.
    const double mean_correction = 1 - std::pow(beta1, step + 1);
    const double root_correction = std::sqrt(1 - std::pow(beta2, step + 1));
    c[old_mean] = beta1;
    c[new_mean] = 1 - beta1;
    c[old_square] = beta2;
    c[new_square] = 1 - beta2;
    c[old_weight] = 1 - rate * tuning.weight_decay.value_or(decay);
    c[step_size] = rate * root_correction / mean_correction;
    // With an epsilon of 0, a gradient of 0 would give 0 / 0.
    c[root_floor] = std::max<double>(epsilon * root_correction, std::numeric_limits<float>::min());
    return base_rate;
  }

  Tensor apply(Tensor weight, Tensor gradient, WeightSlots& slots,
               std::span<const Tensor> c) const override {
    Tensor& mean = slots.get("mean");
    Tensor& square = slots.get("mean_square");
    mean = c[old_mean] * mean + c[new_mean] * gradient;
    square = c[old_square] * square + c[new_square] * gradient * gradient;
    return c[old_weight] * weight - c[step_size] * (mean / (sqrt(square) + c[root_floor]));
  }

 private:
  enum { old_mean, new_mean, old_square, new_square, old_weight, step_size, root_floor, count };

  AdamW options_;
};

class SgdRule final : public UpdateRule {
 public:
  explicit SgdRule(SGD options) : options_(std::move(options)) {}

  std::string_view name() const override { return has_momentum() ? "SGD with momentum" : "SGD"; }
  std::vector<std::string> moment_names() const override {
    if (!has_momentum()) return {};
    return {"velocity"};
  }
  Schedules schedules() const override {
    return {{"rate", &options_.rate},
            {"momentum", &options_.momentum},
            {"weight_decay", &options_.weight_decay}};
  }
  int coefficient_count() const override { return count; }

  double fill(std::span<float> c, std::int64_t step, const Tuning& tuning) const override {
    const double base_rate = checked_value("SGD: rate", options_.rate, step);
    c[rate] = base_rate * tuning.rate_factor;
    c[momentum] = checked_value("SGD: momentum", options_.momentum, step, 1);
    c[decay] = tuning.weight_decay.value_or(
        checked_value("SGD: weight_decay", options_.weight_decay, step));
    return base_rate;
  }

  Tensor apply(Tensor weight, Tensor gradient, WeightSlots& slots,
               std::span<const Tensor> c) const override {
    Tensor direction = gradient + c[decay] * weight;
    if (has_momentum()) {
      Tensor& velocity = slots.get("velocity");
      direction = velocity = c[momentum] * velocity + direction;
    }
    return weight - c[rate] * direction;
  }

 private:
  enum { rate, momentum, decay, count };

  bool has_momentum() const { return options_.momentum.constant() != 0.0; }

  SGD options_;
};

std::unique_ptr<UpdateRule> rule_for(AdamW options) {
  return std::make_unique<AdamWRule>(std::move(options));
}

std::unique_ptr<UpdateRule> rule_for(SGD options) {
  return std::make_unique<SgdRule>(std::move(options));
}

std::unique_ptr<UpdateRule> rule_for(CustomOptimizer options) {
  return std::make_unique<detail::CustomRule>(std::move(options));
}

}  // namespace

double checked_value(std::string_view name, const Schedule& schedule, std::int64_t step,
                     double limit) {
  const double value = schedule(step);
  if (value >= 0 && value < limit) return value;
  fail("{} is {} after {} steps, but must be at least 0 and {}", name, value, step,
       limit == 1 ? "below 1" : "finite");
}

std::unique_ptr<UpdateRule> make_update_rule(Optimizer optimizer) {
  return std::visit([](auto& options) { return rule_for(std::move(options)); }, optimizer);
}

}  // namespace einloom

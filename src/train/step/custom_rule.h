// The update rule of a `CustomOptimizer`.
#pragma once

#include "train/step/update_rule.h"

namespace einloom::detail {

class CustomRule final : public UpdateRule {
 public:
  /// Throws if the options lack a name or a function.
  explicit CustomRule(CustomOptimizer options);

  std::string_view name() const override { return name_; }
  bool is_custom() const override { return true; }
  int coefficient_count() const override;
  Schedules schedules() const override;
  double fill(std::span<float> coefficients, std::int64_t step,
              const Tuning& tuning) const override;
  Tensor apply(Tensor weight, Tensor gradient, WeightSlots& slots,
               std::span<const Tensor> coefficients) const override;
  void check_used(const std::vector<bool>& used, std::span<const Tuning> tunings) const override;

 private:
  // The hyper-parameters follow these coefficients, in the order of their names.
  enum { rate, decay, step_number, first_hyper_parameter };

  void check_result(const Tensor& weight, const Tensor& next, const WeightSlots& slots) const;

  CustomOptimizer options_;
  std::string name_;
};

}  // namespace einloom::detail

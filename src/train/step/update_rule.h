// The optimizers' arithmetic. What is the same for all elements is worked out on the host, into
// coefficients that a step receives at run time; what is left for each element is traced.
#pragma once

#include <einloom/optimizer.h>
#include <einloom/tensor.h>

#include <limits>
#include <span>
#include <string_view>

#include "train/step/parameter_groups.h"
#include "train/step/weight_slots.h"

namespace einloom {

class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  /// As "AdamW". Rules of one name can take over each other's state.
  virtual std::string_view name() const = 0;
  /// Whether `apply` is the user's code, which may differ from that of a checkpoint.
  virtual bool is_custom() const { return false; }
  /// The kinds of slots that it keeps for each weight, where those are known without a trace.
  virtual std::vector<std::string> moment_names() const { return {}; }
  virtual int coefficient_count() const = 0;
  /// The hyper-parameters, by name.
  using Schedules = std::vector<std::pair<std::string_view, const Schedule*>>;
  virtual Schedules schedules() const = 0;

  /// Fills in the coefficients for the step that follows `step` others, and returns the rate
  /// before the tuning's factor. Throws if a hyper-parameter is out of range. Allocates nothing.
  virtual double fill(std::span<float> coefficients, std::int64_t step,
                      const Tuning& tuning) const = 0;
  /// Returns the new weight, and assigns the new values of its slots.
  virtual Tensor apply(Tensor weight, Tensor gradient, WeightSlots& slots,
                       std::span<const Tensor> coefficients) const = 0;
  /// Given which coefficients some update depends on: throws if a setting would have no effect.
  virtual void check_used(const std::vector<bool>& /*used*/,
                          std::span<const Tuning> /*tunings*/) const {}
};

/// The schedule's value, which must be at least 0 and below `limit`.
double checked_value(std::string_view name, const Schedule& schedule, std::int64_t step,
                     double limit = std::numeric_limits<float>::max());

std::unique_ptr<UpdateRule> make_update_rule(Optimizer optimizer);

}  // namespace einloom

// The optimizers' arithmetic. What is the same for all elements is worked out on the host, into
// coefficients that a step receives at run time; what is left for each element is traced.
#pragma once

#include <einloom/optimizer.h>
#include <einloom/tensor.h>

#include <span>
#include <string_view>

#include "train/step/parameter_groups.h"

namespace einloom {

class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  /// As "AdamW". Rules of one name can take over each other's state.
  virtual std::string_view name() const = 0;
  /// The names of the tensors that it keeps for each weight. They start as zeros.
  virtual std::vector<std::string> moment_names() const = 0;
  virtual int coefficient_count() const = 0;
  /// The hyper-parameters, by name.
  using Schedules = std::vector<std::pair<std::string_view, const Schedule*>>;
  virtual Schedules schedules() const = 0;

  /// Fills in the coefficients for the step that follows `step` others, and returns the rate
  /// before the tuning's factor. Throws if a hyper-parameter is out of range. Allocates nothing.
  virtual double fill(std::span<float> coefficients, std::int64_t step,
                      const Tuning& tuning) const = 0;
  /// Returns the new weight, and replaces each of `moments` by its new value.
  virtual Tensor apply(Tensor weight, Tensor gradient, std::span<Tensor> moments,
                       std::span<const Tensor> coefficients) const = 0;
};

std::unique_ptr<UpdateRule> make_update_rule(Optimizer optimizer);

}  // namespace einloom

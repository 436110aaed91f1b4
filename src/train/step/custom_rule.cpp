#include "train/step/custom_rule.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/names.h"
#include "train/step/slots.h"

namespace einloom {

Tensor OptimizerStep::hyper_parameter(std::string_view key) const {
  if (const auto found = hyper_parameters_.find(key); found != hyper_parameters_.end())
    return found->second;
  std::vector<std::string> keys;
  keys.reserve(hyper_parameters_.size());
  for (const auto& named : hyper_parameters_) keys.push_back(named.first);
  fail("CustomOptimizer: there is no hyper-parameter {:?}. It has {}", key, listed_names(keys));
}

Tensor& OptimizerStep::slot(std::string_view key) { return slot(key, slots_->shape()); }

Tensor& OptimizerStep::slot(std::string_view key, const Shape& shape) {
  if (key.empty() || key.find('/') != std::string_view::npos || key == master_slot ||
      key.starts_with(accumulator_slot)) {
    fail(
        "CustomOptimizer: a slot cannot be called {:?}. Its name must not be empty or {:?}, start "
        "with {:?}, or hold a slash",
        key, master_slot, accumulator_slot);
  }
  return slots_->get(key, shape);
}

namespace detail {

CustomRule::CustomRule(CustomOptimizer options)
    : options_(std::move(options)), name_(fmt::format("the custom optimizer {:?}", options_.name)) {
  if (options_.name.empty()) fail("CustomOptimizer: it needs a name, for its checkpoints");
  if (!options_.update) fail("CustomOptimizer: {:?} has no update function", options_.name);
  for (const char* member : {"rate", "weight_decay"}) {
    if (options_.hyper_parameters.contains(member))
      fail("CustomOptimizer: {} is a member of its own, and none of hyper_parameters", member);
  }
}

int CustomRule::coefficient_count() const {
  return first_hyper_parameter + static_cast<int>(options_.hyper_parameters.size());
}

UpdateRule::Schedules CustomRule::schedules() const {
  Schedules all = {{"rate", &options_.rate}, {"weight_decay", &options_.weight_decay}};
  for (const auto& [key, schedule] : options_.hyper_parameters) all.emplace_back(key, &schedule);
  return all;
}

double CustomRule::fill(std::span<float> coefficients, std::int64_t step,
                        const Tuning& tuning) const {
  const double base_rate = checked_value("CustomOptimizer: rate", options_.rate, step);
  coefficients[rate] = base_rate * tuning.rate_factor;
  coefficients[decay] = tuning.weight_decay.value_or(
      checked_value("CustomOptimizer: weight_decay", options_.weight_decay, step));
  coefficients[step_number] = step + 1;
  std::size_t next = first_hyper_parameter;
  for (const auto& [key, schedule] : options_.hyper_parameters) {
    const double value = schedule(step);
    if (!(std::abs(value) <= std::numeric_limits<float>::max()))
      fail("CustomOptimizer: {} is {} after {} steps, but must be finite", key, value, step);
    coefficients[next++] = value;
  }
  return base_rate;
}

Tensor CustomRule::apply(Tensor weight, Tensor gradient, WeightSlots& slots,
                         std::span<const Tensor> coefficients) const {
  OptimizerStep step;
  step.name = slots.weight();
  step.weight = weight;
  step.gradient = gradient;
  step.rate = coefficients[rate];
  step.weight_decay = coefficients[decay];
  step.step = coefficients[step_number];
  step.slots_ = &slots;
  std::size_t position = first_hyper_parameter;
  for (const auto& named : options_.hyper_parameters)
    step.hyper_parameters_[named.first] = coefficients[position++];

  Builder& builder = Builder::of(weight);
  const std::size_t inputs = builder.graph().inputs.size();
  Tensor next;
  {
    const OriginScope own_sites(builder, nullptr);  // errors then name the user's lines
    next = options_.update(step);
  }
  // An optimizer that follows accumulation is a program of its own, which gets no random key.
  if (builder.graph().inputs.size() != inputs + slots.all().size())
    fail("CustomOptimizer: {:?} may use neither random numbers nor the model's Trace",
         options_.name);
  check_result(weight, next, slots);
  return next;
}

void CustomRule::check_result(const Tensor& weight, const Tensor& next,
                              const WeightSlots& slots) const {
  const Builder& builder = Builder::of(weight);
  const auto check = [&](const std::string& what, const Tensor& before, const Tensor& after) {
    if (after.defined() && type_of(after) == type_of(before)) return;
    fail("CustomOptimizer: {:?} makes {} {}, but it must be {}", options_.name, what,
         after.defined() ? to_text(after) : "a Tensor without a value", to_text(before));
  };
  check(fmt::format("the weight {:?}", slots.weight()), weight, next);
  for (const auto& [kind, slot] : slots.all()) {
    check(fmt::format("the slot {:?} of {:?}", kind, slots.weight()), slot.current, slot.next);
    if (builder.value(slot.next) != builder.value(slot.current)) continue;
    fail(
        "CustomOptimizer: {:?} never changes the slot {:?} of {:?}, which would stay zero. Assign "
        "to a reference: Tensor& value = step.slot(...)",
        options_.name, kind, slots.weight());
  }
}

void CustomRule::check_used(const std::vector<bool>& used, std::span<const Tuning> tunings) const {
  const auto require = [&](std::size_t position, std::string_view key) {
    if (used[position]) return;
    fail("CustomOptimizer: {:?} never uses its {}, which would so have no effect", options_.name,
         key);
  };
  require(rate, "rate");
  const auto decays = [](const Tuning& tuning) { return tuning.weight_decay.value_or(0) != 0; };
  if (options_.weight_decay.constant() != 0.0 || std::ranges::any_of(tunings, decays))
    require(decay, "weight_decay");
}

}  // namespace detail
}  // namespace einloom

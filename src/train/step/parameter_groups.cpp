#include "train/step/parameter_groups.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/names.h"
#include "ops/adapters.h"

namespace einloom {
namespace {

using Groups = std::span<const ParameterGroup>;

/// The first group that matches `name` and gives this setting, or null.
template <class Value>
const ParameterGroup* deciding_group(Groups groups, const std::string& name,
                                     std::optional<Value> ParameterGroup::* setting) {
  const auto found = std::ranges::find_if(groups, [&](const ParameterGroup& group) {
    return (group.*setting).has_value() && name_matches(group.names, name);
  });
  return found == groups.end() ? nullptr : &*found;
}

template <class Value>
std::optional<Value> setting_for(Groups groups, const std::string& name,
                                 std::optional<Value> ParameterGroup::* setting) {
  const ParameterGroup* group = deciding_group(groups, name, setting);
  return group != nullptr ? group->*setting : std::nullopt;
}

bool is_trained(const ir::Input& weight, bool is_updated, Groups groups, bool with_lora) {
  const std::optional<bool> frozen = setting_for(groups, weight.name, &ParameterGroup::frozen);
  const bool is_base = with_lora && !is_adapter_name(weight.name);
  if (is_base && is_updated) {
    fail("Trainer: the model updates {:?}, but LoRA keeps the base as it is. Make it a state",
         weight.name);
  }
  const bool quantized = weight.type.dtype == DType::u8;
  if (quantized && frozen == false) {
    fail("Trainer: a group unfreezes {:?}, but it is quantized. Give it LoRA's adapters instead",
         weight.name);
  }
  if (frozen.value_or(quantized || is_base)) return false;
  if (!is_updated) return true;
  fail("Trainer: the model updates {:?}, and so would the optimizer. Freeze it, or make it a state",
       weight.name);
}

/// A group with a rate, or with no setting at all, is there to have its weights trained.
void check_has_effect(const ParameterGroup& group, Groups groups,
                      std::span<const std::string> names, std::span<const TrainedWeight> trained) {
  const auto matches = [&](const std::string& name) { return name_matches(group.names, name); };
  const auto first = std::ranges::find_if(names, matches);
  if (first == names.end()) {
    fail("Trainer: the group {:?} matches no weight. The loss uses {}", group.names,
         listed_names(names));
  }
  const bool asks_to_train = group.rate_factor ? *group.rate_factor > 0 : !group.weight_decay;
  if (!asks_to_train || std::ranges::any_of(trained, matches, &TrainedWeight::name)) return;
  const ParameterGroup* freezer = deciding_group(groups, *first, &ParameterGroup::frozen);
  if (freezer != nullptr && freezer <= &group) return;
  fail(
      "Trainer: the group {:?} has no effect, since all its weights are frozen {}. To train them, "
      "add .frozen = false",
      group.names,
      freezer != nullptr ? fmt::format("by the later group {:?}", freezer->names)
                         : "by LoRA or by quantization");
}

}  // namespace

void check_group(const ParameterGroup& group) {
  for (const auto& [name, value] : {std::pair("rate_factor", group.rate_factor.value_or(1)),
                                    std::pair("weight_decay", group.weight_decay.value_or(0))}) {
    if (std::isfinite(value) && value >= 0) continue;
    fail("Trainer: {} is {} in the group {:?}, but must be finite and at least 0", name, value,
         group.names);
  }
}

std::vector<TrainedWeight> choose_trained(const ir::Graph& loss, Groups groups, bool with_lora) {
  std::vector<bool> is_updated(loss.inputs.size());
  for (const ir::Update& update : loss.updates) is_updated[update.input] = true;
  std::vector<std::string> names;
  std::vector<TrainedWeight> trained;
  for (std::size_t i = 0; i < loss.inputs.size(); ++i) {
    const ir::Input& input = loss.inputs[i];
    if (input.role != ir::Role::weight) continue;
    names.push_back(input.name);
    if (!is_trained(input, is_updated[i], groups, with_lora)) continue;
    trained.push_back({input.name,
                       input.type,
                       {setting_for(groups, input.name, &ParameterGroup::rate_factor).value_or(1),
                        setting_for(groups, input.name, &ParameterGroup::weight_decay)}});
  }
  std::ranges::sort(names);
  std::ranges::sort(trained, {}, &TrainedWeight::name);
  for (const ParameterGroup& group : groups) check_has_effect(group, groups, names, trained);
  if (trained.empty()) {
    fail(
        "Trainer: there is nothing to train: the loss uses no weight that is neither frozen nor "
        "quantized");
  }
  return trained;
}

std::vector<Tuning> distinct_tunings(std::span<const TrainedWeight> trained) {
  std::vector<Tuning> tunings;
  for (const TrainedWeight& weight : trained) {
    if (std::ranges::count(tunings, weight.tuning) == 0) tunings.push_back(weight.tuning);
  }
  return tunings;
}

}  // namespace einloom

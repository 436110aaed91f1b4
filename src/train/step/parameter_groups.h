// Which weights are trained, and with what settings.
#pragma once

#include <einloom/optimizer.h>

#include "ir/graph.h"

namespace einloom {

/// What the groups change about the optimizer for one weight.
struct Tuning {
  double rate_factor = 1;
  std::optional<double> weight_decay;

  bool operator==(const Tuning&) const = default;
};

struct TrainedWeight {
  std::string name;
  Type type;
  Tuning tuning;
};

/// Throws if a setting is out of range.
void check_group(const ParameterGroup& group);

/// The weights of a traced loss that are trained, sorted by name. Throws if there are none, or if a
/// group cannot have the effect that it asks for.
std::vector<TrainedWeight> choose_trained(const ir::Graph& loss,
                                          std::span<const ParameterGroup> groups, bool with_lora);

/// The optimizer's coefficients come once for each of these, in this order.
std::vector<Tuning> distinct_tunings(std::span<const TrainedWeight> trained);

}  // namespace einloom

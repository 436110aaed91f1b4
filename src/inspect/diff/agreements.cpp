#include "inspect/diff/agreements.h"

#include <algorithm>

namespace einloom::inspect {

using capture::none;

Agreements::Agreements(const Dataflow& flow, std::span<const Trial> trials)
    : flow_(flow),
      trials_(trials),
      verified_(flow.size()),
      leads_to_difference_(flow.size(), true),
      latest_(flow.size(), none) {
  // What follows from a difference may agree within its noise, but vouches for nothing.
  std::vector<bool> spoilt(flow.size());
  for (int number = 0; number < std::ssize(trials); ++number) {
    const Trial& trial = trials[number];
    if (trial.agrees() && !spoilt[trial.index()]) {
      verified_[trial.index()] = true;
      if (latest_[trial.index()] == none) latest_[trial.index()] = number;
      if (different_ == none) last_agreeing_ = number;
    } else if (trial.counterpart && different_ == none) {
      different_ = number;
      spoilt[trial.index()] = true;
      spoilt = flow.with_descendants(std::move(spoilt));
    }
  }
  verified_ = flow.with_ancestors(std::move(verified_));
  for (int index = 0; index < flow.size(); ++index) {
    for (const int source : flow[index].sources) {
      latest_[index] = std::max(latest_[index], latest_[source]);
    }
  }
  if (different_ != none) leads_to_difference_ = flow.leading_to(trials[different_].index());
}

bool Agreements::could_hold(int index, int number) const {
  return !verified_[index] && leads_to_difference_[index] && latest_[index] < number &&
         flow_[index].holds_integers == holds_integers(*trials_[number].activation);
}

std::vector<int> Agreements::variable_sources(int index) const {
  std::vector<int> sources = flow_[index].sources;
  std::erase_if(sources, [&](int source) { return latest_[source] == none; });
  return sources;
}

bool Agreements::adds_bias(int index) const {
  return flow_[index].op == "ADD" && variable_sources(index).size() == 1;
}

}  // namespace einloom::inspect

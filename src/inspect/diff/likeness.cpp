#include "inspect/diff/likeness.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/shape.h"

namespace einloom::inspect {
namespace {

/// How many of the next activations may claim a node.
constexpr int most_rivals = 64;

class Placement {
 public:
  Placement(const Dataflow& flow, const CounterpartFinder& finder, const Agreements& agreements,
            std::span<const Trial> trials, int number)
      : flow_(flow),
        finder_(finder),
        agreements_(agreements),
        trial_(trials[number]),
        later_(trials.subspan(number + 1)),
        number_(number) {}

  Counterpart run() const {
    Counterpart counterpart = *trial_.counterpart;
    if (trial_.is_mapped || counterpart.layout != Layout::Kind::plain) return counterpart;
    while (fits_later_activation(counterpart)) {
      const std::optional<Counterpart> earlier = likest_before(counterpart.candidate->index);
      if (!earlier || earlier->distance.error() > 3 * trial_.error()) break;
      counterpart = *earlier;
    }
    counterpart = wrong_term(counterpart.candidate->index).value_or(counterpart);
    return with_bias(counterpart.candidate->index).value_or(counterpart);
  }

 private:
  /// Whether a later activation's distance from a node passes a test.
  bool any_later(int index, const std::function<bool(const Distance&)>& test) const {
    return std::ranges::any_of(later_ | std::views::take(most_rivals), [&](const Trial& trial) {
      if (element_count(trial.activation->shape) != element_count(flow_[index].shape)) return false;
      const std::optional<Counterpart> rival = finder_.compare(*trial.activation, index);
      return rival && test(rival->distance);
    });
  }

  bool fits_later_activation(const Counterpart& counterpart) const {
    return any_later(counterpart.candidate->index, [&](const Distance& rival) {
      return rival.error() < counterpart.distance.error();
    });
  }

  /// A term of the sum at `index` that differs from the activation by just as much as the sum does
  /// from a later one.
  std::optional<Counterpart> wrong_term(int index) const {
    const std::vector<int> terms = agreements_.variable_sources(index);
    if (flow_[index].op != "ADD" || terms.size() < 2) return std::nullopt;
    for (const int term : terms) {
      const std::optional<Counterpart> found = finder_.compare(*trial_.activation, term);
      if (!found || !agreements_.could_hold(term, number_)) continue;
      const double own = found->distance.squared_difference;
      const auto is_inherited = [&](const Distance& later) {
        return std::abs(later.squared_difference - own) < 0.01 * own;
      };
      if (any_later(index, is_inherited)) return found;
    }
    return std::nullopt;
  }

  /// With a wrong bias, the node before it may be the likest.
  std::optional<Counterpart> with_bias(int index) const {
    const int use = flow_.first_use(index);
    if (use == capture::none || !agreements_.adds_bias(use)) return std::nullopt;
    const std::optional<Counterpart> found = finder_.compare(*trial_.activation, use);
    if (!found) return std::nullopt;
    const auto fits_far_better = [&](const Distance& later) {
      return later.error() < 0.5 * found->distance.error();
    };
    return any_later(use, fits_far_better) ? std::nullopt : found;
  }

  /// Of the nodes that lead to the one at `end` and could hold the activation.
  std::optional<Counterpart> likest_before(int end) const {
    const SafetensorsEntry& activation = *trial_.activation;
    const std::vector<bool> leads_there = flow_.leading_to(end);
    std::optional<Counterpart> best;
    for (const Candidate& candidate : finder_.with_count(element_count(activation.shape))) {
      const int index = candidate.index;
      if (!leads_there[index] || !flow_[index].computes || !agreements_.could_hold(index, number_))
        continue;
      const std::optional<Counterpart> found = finder_.compare(activation, index);
      if (!best || found->distance.error() < best->distance.error()) best = found;
    }
    return best;
  }

  const Dataflow& flow_;
  const CounterpartFinder& finder_;
  const Agreements& agreements_;
  const Trial& trial_;
  std::span<const Trial> later_;
  int number_;
};

}  // namespace

Counterpart place_difference(const Dataflow& flow, const CounterpartFinder& finder,
                             const Agreements& agreements, std::span<const Trial> trials,
                             int number) {
  return Placement(flow, finder, agreements, trials, number).run();
}

}  // namespace einloom::inspect

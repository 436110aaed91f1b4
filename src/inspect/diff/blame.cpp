#include "inspect/diff/blame.h"

#include <algorithm>
#include <ranges>

#include "base/shape.h"
#include "base/text.h"
#include "inspect/diff/likeness.h"
#include "inspect/diff/model_steps.h"
#include "inspect/diff/noise.h"
#include "inspect/referee/precision.h"

namespace einloom::inspect {
namespace {

using capture::none;

/// Their results are larger than what the model has at that point, in a right port too.
constexpr std::string_view widening_ops[] = {"IM2COL", "PAD", "CONCAT", "REPEAT"};
constexpr std::string_view output_ops[] = {"SOFT_MAX", "SIGMOID", "L2_NORM"};
/// How many activations apart the ends of a skip connection may be.
constexpr int reach = 64;
/// How many activations in a row a right port may lack, as when it fuses steps.
constexpr int longest_gap = 4;

/// Whether a wrong padding, stride or width could turn one shape into the other, in any order of
/// the axes.
bool are_like_shapes(const Shape& a, const Shape& b) {
  if (a.size() != b.size() || element_count(a) == element_count(b)) return false;
  const auto [fewer, more] = std::minmax({element_count(a), element_count(b)});
  const bool shares_axis = std::ranges::find_first_of(a, b) != a.end();
  return (shares_axis || a.size() == 1) && more <= 5 * fewer;
}

class BlameSearch {
 public:
  BlameSearch(const Dataflow& flow, const CounterpartFinder& finder, std::span<const Trial> trials,
              std::optional<double> tolerance)
      : flow_(flow),
        finder_(finder),
        trials_(trials),
        tolerance_(tolerance),
        agreements_(flow, trials),
        different_(agreements_.first_different()),
        last_agreeing_(agreements_.last_agreeing()) {
    const int neighbour = different_ != none ? different_ : last_agreeing_;
    graph_ = flow[neighbour != none ? trials[neighbour].index() : 0].graph;
  }

  std::optional<Blame> run() const {
    for (int number = 0; number < std::ssize(trials_); ++number) {
      const Trial& trial = trials_[number];
      if (trial.agrees() || (!trial.is_evidence && &trial != &trials_.back())) continue;
      std::optional<Blame> blame = find_lost_step(number);
      if (!blame && !trial.counterpart) blame = guess_node(number);
      if (blame && holds(blame->index, *trial.activation)) blame.reset();
      if (!blame && trial.counterpart) blame = blame_values(number);
      if (!blame) continue;
      if (auto resized = find_resized_step(number)) return resized;
      if (auto scrambled = find_scrambled_copy(number, blame->index)) return scrambled;
      return find_lost_sum(number).value_or(*blame);
    }
    return std::nullopt;
  }

 private:
  /// A blank activation, or one that only rounds the one before it, has no counterpart even so.
  bool holds(int index, const SafetensorsEntry& activation) const {
    const std::optional<Counterpart> same = finder_.compare(activation, index);
    return same && same->distance.error() <=
                       tolerance_.value_or(allowed_error(rounding_error(activation.type->name)));
  }

  std::optional<Blame> find_lost_step(int number) const {
    const Trial& trial = trials_[number];
    if (number == 0 || trial.is_mapped || trial.scrambled_as) return std::nullopt;
    const Trial& before = trials_[number - 1];
    if (!before.agrees() || before.activation->shape != trial.activation->shape) {
      return std::nullopt;
    }
    const int holder = last_holder(before), use = flow_.first_use(holder);
    bool is_lost = false;
    if (use == none) {
      // A port that ends early is only unfinished, unless its result passes for the model's.
      const Trial& last = trials_.back();
      is_lost = !trial.counterpart && !last.counterpart && last_agreeing_ < number &&
                last.activation->shape == trial.activation->shape;
    } else if (!agreements_.is_verified(use)) {
      const FlowTensor& next = flow_[use];
      const bool mixes = multiplies_matrices(next.op) || next.op == "IM2COL" ||
                         next.op == "POOL_2D" ||
                         element_count(next.shape) != element_count(flow_[before.index()].shape);
      is_lost = mixes && is_elementwise(*before.activation, *trial.activation);
    }
    if (!is_lost) return std::nullopt;
    return Blame{Blame::Kind::lost_step, &trial, holder};
  }

  /// A port that flattens its tensors shows no like shape. But if many activations in a row found
  /// no node of their size, the sizes parted at the next op that changes the size.
  std::optional<Blame> find_resized_step(int number) const {
    if (last_agreeing_ == none || number - last_agreeing_ <= longest_gap) return std::nullopt;
    const Trial& first = trials_[last_agreeing_ + 1];
    const int start = trials_[last_agreeing_].index();
    int use = none;
    flow_.follow(start, [&](int index) {
      const bool resizes = element_count(flow_[index].shape) != element_count(flow_[start].shape);
      if (resizes && flow_[index].computes && agreements_.could_hold(index, number)) use = index;
      return use == none;
    });
    if (!first.is_evidence || use == none ||
        first_with_count(element_count(first.activation->shape), last_agreeing_ + 1, true) !=
            none) {
      return std::nullopt;
    }
    return Blame{Blame::Kind::size, &first, use};
  }

  /// The first op that computes with a trial's node and leads to no agreement, unless one adds it.
  int use_in_place_of_sum(const Trial& term) const {
    std::vector<int> uses = flow_.uses(last_holder(term));
    std::erase_if(uses, [&](int use) { return agreements_.is_verified(use); });
    const bool adds = std::ranges::any_of(uses, [&](int use) { return flow_[use].op == "ADD"; });
    return uses.empty() || adds ? none : uses.front();
  }

  std::optional<Blame> find_lost_sum(int number) const {
    const Trial& trial = trials_[number];
    if (number == 0 || trial.is_mapped || !trials_[number - 1].agrees()) return std::nullopt;
    const Trial& last = trials_[number - 1];
    for (int earlier = number - 2; earlier >= std::max(number - reach, 0); --earlier) {
      const Trial& other = trials_[earlier];
      if (!other.agrees() || !is_sum(*trial.activation, *last.activation, *other.activation)) {
        continue;
      }
      for (const auto& terms : {std::array{&last, &other}, std::array{&other, &last}}) {
        const int use = use_in_place_of_sum(*terms[0]);
        if (use != none) return Blame{Blame::Kind::lost_sum, &trial, use, std::nullopt, terms};
      }
    }
    return std::nullopt;
  }

  /// The activation before may agree only because it was permuted to fit. If the port then copies
  /// it into the activation's own shape in another order, that is the mistake.
  std::optional<Blame> find_scrambled_copy(int number, int blamed) const {
    if (number == 0) return std::nullopt;
    const Trial& before = trials_[number - 1];
    if (!before.agrees() || before.counterpart->layout != Layout::Kind::permuted ||
        before.counterpart->in_order) {
      return std::nullopt;
    }
    const std::vector<bool> leads_there = flow_.leading_to(blamed);
    const Shape shape = essential_shape(*before.activation);
    for (const Candidate& copy : finder_.with_count(element_count(shape)) | std::views::reverse) {
      const FlowTensor& tensor = flow_[copy.index];
      if (!leads_there[copy.index] || tensor.root != flow_[before.index()].root) continue;
      const std::optional<Counterpart> found = finder_.compare(*before.activation, copy.index);
      if (tensor.shape != shape || found->distance.error() <= before.allowed) break;
      return Blame{Blame::Kind::order, &before, copy.index, found};
    }
    return std::nullopt;
  }

  Blame blame_values(int number) const {
    const Trial& trial = trials_[number];
    if (trial.scrambled_as) return {Blame::Kind::order, &trial, trial.index(), trial.counterpart};
    const Counterpart placed = place_difference(flow_, finder_, agreements_, trials_, number);
    return {Blame::Kind::values, &trial, placed.candidate->index, placed};
  }

  /// Where a bias is smaller than the noise, an activation may pair with the node before it.
  bool adds_bias_to_agreement(int index) const {
    if (!agreements_.adds_bias(index)) return false;
    const Trial& before = trials_[agreements_.latest_before(index)];
    const std::optional<Counterpart> found = finder_.compare(*before.activation, index);
    return found && found->distance.error() <= std::min(before.allowed, 2 * before.error());
  }

  /// The node of a trial that agrees, or the bias after it.
  int last_holder(const Trial& trial) const {
    const int use = flow_.first_use(trial.index());
    return use != none && adds_bias_to_agreement(use) ? use : trial.index();
  }

  /// A node that follows no agreement may only prepare a weight, or belong to a warm-up.
  int first_with_count(std::int64_t count, int number, bool must_follow_agreement) const {
    for (const Candidate& candidate : finder_.with_count(count)) {
      const int index = candidate.index;
      const bool is_placed = agreements_.latest_before(index) != none ||
                             (!must_follow_agreement && candidate.graph == graph_);
      if (flow_[index].computes && is_placed && agreements_.could_hold(index, number) &&
          !adds_bias_to_agreement(index)) {
        return index;
      }
    }
    return none;
  }

  /// The first node before `end` that has about the activation's shape, and no activation's size.
  int first_with_like_shape(int number, int end) const {
    const Shape wanted = essential_shape(*trials_[number].activation);
    int found = none;
    flow_.follow(trials_[last_agreeing_].index(), [&](int index) {
      if (index >= end) return false;
      const FlowTensor& tensor = flow_[index];
      if (agreements_.could_hold(index, number) && !agreements_.is_verified(tensor.root) &&
          !is_among(widening_ops, flow_[tensor.root].op) && are_like_shapes(tensor.shape, wanted) &&
          !finder_.seeks(element_count(tensor.shape))) {
        found = index;
      }
      return found == none;
    });
    return found;
  }

  /// Whether the first difference is slight and was computed from nothing but this node and
  /// weights. The node then is not far off, as when a norm is folded into a convolution.
  bool is_nearly_right(int index) const {
    if (different_ == none || !(trials_[different_].error() < close_error)) return false;
    for (int at = trials_[different_].index(); at != index;) {
      const std::vector<int> sources = agreements_.variable_sources(at);
      if (sources.size() != 1) return false;
      at = sources[0];
    }
    return true;
  }

  std::optional<Blame> guess_node(int number) const {
    const Trial& trial = trials_[number];
    // If later ones agree, only a whole node on a branch of its own can be wrong.
    const bool is_passed = number < last_agreeing_;
    const Shape counts = comparable_counts(trial.activation->shape);
    int index = first_with_count(counts[0], number, is_passed);
    if (!is_passed && index == none && counts.size() > 1) {
      index = first_with_count(counts[1], number, true);
    }
    if (!is_passed && last_agreeing_ != none) {
      const int reshaped = first_with_like_shape(number, index == none ? flow_.size() : index);
      if (reshaped != none) return Blame{Blame::Kind::shape, &trial, reshaped};
    }
    if (index == none || is_nearly_right(index)) return std::nullopt;
    return Blame{Blame::Kind::unrelated, &trial, index};
  }

  const Dataflow& flow_;
  const CounterpartFinder& finder_;
  std::span<const Trial> trials_;
  std::optional<double> tolerance_;
  Agreements agreements_;
  int different_, last_agreeing_;
  /// Where one of those two trials is.
  std::int64_t graph_ = 0;
};

}  // namespace

std::optional<Blame> find_blame(const Dataflow& flow, const CounterpartFinder& finder,
                                std::span<const Trial> trials, std::optional<double> tolerance) {
  if (flow.size() == 0) return std::nullopt;
  return BlameSearch(flow, finder, trials, tolerance).run();
}

std::optional<int> find_extra_step(const Dataflow& flow, int index) {
  std::optional<int> step;
  bool is_plain = true;
  flow.follow(index, [&](int later) {
    const FlowTensor& tensor = flow[later];
    if (later == index) return true;
    if (tensor.computes && !step) step = later;
    is_plain = element_count(tensor.shape) == element_count(flow[index].shape) &&
               (!tensor.computes || tensor.sources.size() == 1) &&
               !is_among(output_ops, tensor.op) && !(tensor.is_result && !step);
    return is_plain;
  });
  return is_plain ? step : std::nullopt;
}

}  // namespace einloom::inspect

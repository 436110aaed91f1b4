#include "inspect/diff/trials.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "inspect/diff/noise.h"

namespace einloom::inspect {
namespace {

/// A likeness was by chance if this many of the next pairs agree, and its error has vanished.
constexpr std::size_t most_witnesses = 8;
/// A pair vouches for the missing activation before it, so it may not be far above the noise.
constexpr double jump_after_gap = 4;

/// The trials that had a counterpart when it was made, by its index in the `Dataflow`.
using TrialsByNode = std::multimap<int, Trial*>;

std::vector<Trial> pair_up(std::span<const SafetensorsEntry> activations,
                           std::span<const MapRule> rules, CounterpartFinder& finder) {
  std::vector<Trial> trials;
  for (const SafetensorsEntry& activation : activations) {
    const auto rule = std::ranges::find_if(
        rules, [&](const MapRule& line) { return line.covers(activation.name); });
    if (rule != rules.end()) {
      if (rule->ignores()) continue;
      trials.push_back({&activation, finder.find(activation, *rule), true});
    } else if (is_blank(activation)) {
      trials.push_back({.activation = &activation, .is_evidence = false});
    } else {
      trials.push_back({&activation, finder.find(activation)});
    }
  }
  return trials;
}

/// A node belongs to the activation that it fits best. Others only resemble it.
void drop_rivals(std::span<Trial> trials) {
  std::map<std::pair<std::int64_t, capture::ValueId>, double> least;
  const auto key = [](const Trial& trial) {
    return std::pair(trial.candidate().graph, trial.candidate().value);
  };
  for (const Trial& trial : trials) {
    if (!trial.counterpart) continue;
    double& error = least.try_emplace(key(trial), trial.error()).first->second;
    error = std::min(error, trial.error());
  }
  for (Trial& trial : trials) {
    if (trial.counterpart && !trial.is_mapped && trial.error() > 2 * least[key(trial)]) {
      trial.counterpart.reset();
    }
  }
}

void set_allowances(const capture::Reader& reader, std::span<const Trial> trials,
                    const TrialsByNode& by_node, std::optional<double> tolerance) {
  std::set<const Trial*> after_gap;
  for (std::size_t i = 1; i < trials.size(); ++i) {
    if (trials[i - 1].is_evidence && !trials[i - 1].counterpart) after_gap.insert(&trials[i]);
  }
  double carried = 0;
  for (auto next = by_node.begin(); next != by_node.end();) {
    const capture::GraphRecord graph = reader.graph(next->second->candidate().graph);
    Noise noise(graph, carried);
    for (; next != by_node.end() && next->second->candidate().graph == graph.number; ++next) {
      Trial& trial = *next->second;
      const int tensor = trial.candidate().tensor;
      noise.advance_to(trial.candidate().node);
      const double level = std::max(noise.at(tensor), rounding_error(trial.activation->type->name));
      trial.rounding = noise.coarsest_rounding();
      const double limit =
          after_gap.contains(&trial) ? std::max(close_error, jump_after_gap * level) : INFINITY;
      trial.allowed = tolerance.value_or(std::min(allowed_error(level), limit));
      if (!trial.agrees()) continue;
      noise.settle(tensor, trial.error());
      carried = std::max(carried, trial.error());
    }
  }
}

/// A few values resemble many a weight. So a last row that differs counts only if it was computed
/// from something that agrees.
void drop_stray_rows(const Dataflow& flow, std::span<Trial> trials) {
  std::vector<bool> follows_agreement(flow.size());
  for (const Trial& trial : trials) {
    if (trial.agrees()) follows_agreement[trial.index()] = true;
  }
  follows_agreement = flow.with_descendants(std::move(follows_agreement));
  for (Trial& trial : trials) {
    if (trial.counterpart && trial.counterpart->layout == Layout::Kind::last_row &&
        !trial.is_mapped && !follows_agreement[trial.index()]) {
      trial.counterpart.reset();
    }
  }
}

/// Judges a doubtful pair by the pairs that were computed from its node. One on another branch
/// would agree whatever the node held, so it proves nothing.
class Witnesses {
 public:
  Witnesses(const Dataflow& flow, const TrialsByNode& by_node, std::span<const Trial> trials)
      : flow_(flow), by_node_(by_node), trials_(trials) {}

  /// Where two axes have one size, a right port may hold them swapped. It then reads them so too.
  bool confirm_order(const Trial& trial) const {
    if (trial.counterpart->layout == Layout::Kind::interleaved &&
        flow_.first_use(trial.index()) != capture::none) {
      return true;  // llama.cpp interleaves the queries and keys of every model
    }
    const std::vector<const Trial*> witnesses = after(trial);
    const auto later = std::ranges::find_if(witnesses, [&](auto* other) { return other > &trial; });
    return later != witnesses.end() && (*later)->agrees();
  }

  /// Where a port computes a step another way, some node may resemble an activation that it lacks.
  /// A true error would show in what follows.
  bool show_lookalike(const Trial& trial) const {
    const std::vector<const Trial*> witnesses = after(trial);
    if (witnesses.empty()) return is_out_of_place(trial);
    std::size_t agreeing = 0;
    for (const Trial* witness : witnesses) {
      if (!witness->agrees()) {
        // A mistake further on. One sum before it might have hidden this error, unless it is exact.
        const double exact = vanished_share * vanished_share * trial.error();
        return agreeing > 1 || (agreeing == 1 && witnesses[0]->error() < exact);
      }
      if (witness->error() >= vanished_share * trial.error()) return false;
      if (witness < &trial) return true;  // the node is a step towards an earlier activation
      ++agreeing;
    }
    return true;
  }

 private:
  /// The nearest other pairs at the trial's node or computed from it, up to the first that differs.
  std::vector<const Trial*> after(const Trial& trial) const {
    std::vector<const Trial*> found;
    flow_.follow(trial.index(), [&](int index) {
      for (auto [at, end] = by_node_.equal_range(index); at != end; ++at) {
        const Trial* other = at->second;
        const bool shares_doubt = index == trial.index() && !other->agrees();
        if (other != &trial && other->counterpart && !shares_doubt) found.push_back(other);
      }
      return found.size() < most_witnesses && (found.empty() || found.back()->agrees());
    });
    return found;
  }

  /// Whether the node cannot be the activation's, because a later activation was computed before
  /// it, or in another graph while nothing that leads to the node agrees, as in a warm-up.
  bool is_out_of_place(const Trial& trial) const {
    const std::span<const Trial> rest = trials_.subspan(&trial + 1 - trials_.data());
    const auto later = std::ranges::find_if(
        rest, [](const Trial& other) { return other.counterpart.has_value(); });
    if (later == rest.end() || !later->agrees()) return false;
    const std::vector<bool> leads_there = flow_.leading_to(trial.index());
    bool follows_agreement = false;
    for (const Trial& other : trials_) {
      if (!other.agrees() || !leads_there[other.index()]) continue;
      if (&other > &trial) return other.error() < vanished_share * trial.error();
      follows_agreement = true;
    }
    return !follows_agreement && later->candidate().graph != trial.candidate().graph;
  }

  const Dataflow& flow_;
  const TrialsByNode& by_node_;
  std::span<const Trial> trials_;
};

/// Compares the node as it is.
void reject_order(Trial& trial) {
  Counterpart& counterpart = *trial.counterpart;
  trial.scrambled_as = counterpart.layout;
  counterpart.distance = *counterpart.in_order;
  counterpart.layout = Layout::Kind::plain;
}

}  // namespace

std::vector<Trial> run_trials(const capture::Reader& reader, const Dataflow& flow,
                              CounterpartFinder& finder,
                              std::span<const SafetensorsEntry> activations,
                              std::span<const MapRule> rules, std::optional<double> tolerance) {
  std::vector<Trial> trials = pair_up(activations, rules, finder);
  drop_rivals(trials);
  TrialsByNode by_node;
  for (Trial& trial : trials) {
    if (trial.counterpart) by_node.emplace(trial.index(), &trial);
  }
  set_allowances(reader, trials, by_node, tolerance);
  drop_stray_rows(flow, trials);
  // Backwards, so that each witness has been judged itself.
  const Witnesses witnesses(flow, by_node, trials);
  for (auto at = by_node.rbegin(); at != by_node.rend(); ++at) {
    Trial& trial = *at->second;
    if (trial.is_mapped || !trial.counterpart) continue;
    if (!trial.agrees() && witnesses.show_lookalike(trial)) {
      trial.counterpart.reset();
    } else if (trial.agrees() && trial.counterpart->in_order && !witnesses.confirm_order(trial)) {
      reject_order(trial);
    }
  }
  return trials;
}

}  // namespace einloom::inspect

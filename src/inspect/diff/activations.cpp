// Judging a capture by the activations of the model that it was ported from.
#include <algorithm>

#include "base/error.h"
#include "inspect/diff/ancestry.h"
#include "inspect/diff/counterparts.h"
#include "inspect/diff/diff.h"
#include "inspect/diff/layouts.h"
#include "inspect/diff/noise.h"
#include "storage/mapped_file.h"

namespace einloom::inspect {
namespace {

using capture::GraphRecord;

/// A likeness was by chance if this many of the next pairs agree, with this share of its error.
constexpr std::size_t witnesses = 8;
constexpr double vanished_share = 1.0 / 30;

/// An activation, and what became of it.
struct Trial {
  const SafetensorsEntry* activation = nullptr;
  std::optional<Counterpart> counterpart;
  bool is_mapped = false;
  double allowed = 0;

  double error() const { return counterpart->distance.error(); }
  bool agrees() const { return counterpart && error() <= allowed; }
  const Candidate& candidate() const { return *counterpart->candidate; }
};

std::vector<SafetensorsEntry> read_activations(const MappedFile& file, const std::string& path) {
  std::vector<SafetensorsEntry> activations = read_safetensors(file.bytes(), path);
  std::erase_if(activations, [](const SafetensorsEntry& entry) { return entry.bytes.empty(); });
  if (activations.empty()) fail("{}: it holds no activations", path);
  std::ranges::stable_sort(activations, {},
                           [](const SafetensorsEntry& entry) { return order_of(entry.name); });
  return activations;
}

std::vector<Trial> pair_up(std::span<const SafetensorsEntry> activations,
                           std::span<const MapRule> rules, CounterpartFinder& finder) {
  std::vector<Trial> trials;
  for (const SafetensorsEntry& activation : activations) {
    const auto rule = std::ranges::find_if(
        rules, [&](const MapRule& line) { return line.covers(activation.name); });
    if (rule == rules.end()) {
      trials.push_back({&activation, finder.find(activation)});
    } else if (!rule->ignores()) {
      trials.push_back({&activation, finder.find(activation, *rule), true});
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

/// Where a port computes a step another way, some node may resemble an activation that it lacks.
/// A true error would show in what follows.
void drop_lookalikes(std::span<Trial> trials) {
  std::vector<const Trial*> later;  // the nearest last
  for (auto trial = trials.rbegin(); trial != trials.rend(); ++trial) {
    if (!trial->counterpart) continue;
    const auto next = std::span(later).last(std::min(later.size(), witnesses));
    const auto vouches = [&](const Trial* witness) {
      return witness->agrees() && witness->error() < vanished_share * trial->error();
    };
    const auto follows = [&](const Trial* witness) {
      return witness->candidate().position() > trial->candidate().position();
    };
    const bool is_doubtful = !trial->agrees() && !trial->is_mapped;
    if (is_doubtful && std::ranges::all_of(next, vouches) && std::ranges::any_of(next, follows)) {
      trial->counterpart.reset();
    } else {
      later.push_back(&*trial);
    }
  }
}

class ActivationDiff {
 public:
  ActivationDiff(const capture::Reader& reader, std::span<const std::int64_t> graphs,
                 const CounterpartFinder& finder, std::vector<Trial> trials)
      : reader_(reader), graphs_(graphs), finder_(finder), trials_(std::move(trials)) {}

  DiffReport run(std::optional<double> tolerance) && {
    drop_rivals(trials_);
    set_allowances(tolerance);
    drop_lookalikes(trials_);
    const std::optional<Failure> failure = find_failure();
    for (const Trial& trial : trials_) {
      if (failure && failure->trial == &trial) report_failure(*failure);
      if (trial.counterpart) {
        report_.add(pair_of(trial, trial.counterpart->candidate));
      } else {
        ++report_.unpaired[1];
      }
    }
    tabulate(failure);
    add_notes();
    return std::move(report_);
  }

 private:
  struct Failure {
    const Trial* trial;
    /// Its counterpart, or else the node that should have been.
    const Candidate* candidate;
  };

  const GraphRecord& graph(std::int64_t number) {
    if (!graph_ || graph_->number != number) graph_ = reader_.graph(number);
    return *graph_;
  }

  /// The trials that have a counterpart, by its graph and node.
  std::multimap<std::pair<std::int64_t, int>, Trial*> by_node() {
    std::multimap<std::pair<std::int64_t, int>, Trial*> sorted;
    for (Trial& trial : trials_) {
      if (trial.counterpart) sorted.insert({trial.candidate().position(), &trial});
    }
    return sorted;
  }

  void set_allowances(std::optional<double> tolerance) {
    const auto sorted = by_node();
    auto next = sorted.begin();
    double carried = 0;
    for (const std::int64_t number : graphs_) {
      if (next == sorted.end() || next->first.first != number) continue;
      ++report_.graphs;
      Noise noise(graph(number), carried);
      for (int node = 0; node < std::ssize(graph_->nodes); ++node) {
        noise.advance_to(node);
        for (; next != sorted.end() && next->first == std::pair(number, node); ++next) {
          Trial& trial = *next->second;
          const int tensor = trial.candidate().tensor;
          const double level =
              std::max(noise.at(tensor), rounding_error(trial.activation->type->name));
          trial.allowed = tolerance.value_or(allowed_error(level));
          if (!trial.agrees()) continue;
          noise.settle(tensor, trial.error());
          carried = std::max(carried, trial.error());
        }
      }
    }
  }

  /// For each tensor of a graph, whether it or one computed from it agrees with an activation.
  std::vector<bool> verified(const GraphRecord& record, const Trial* before = nullptr) const {
    std::vector<bool> marked(record.tensors.size());
    for (const Trial& trial : trials_) {
      if (&trial == before) break;
      if (trial.agrees() && trial.candidate().graph == record.number) {
        marked[trial.candidate().tensor] = true;
      }
    }
    return with_ancestors(record, std::move(marked));
  }

  /// The first node of the activation's size that nothing before vouches for, and that leads to
  /// the next difference if there is one.
  const Candidate* guess_node(const Trial& trial, std::int64_t number, const Trial* next) {
    const GraphRecord& record = graph(number);
    const std::vector<bool> is_verified = verified(record);
    std::vector<bool> leads_there(record.tensors.size(), next == nullptr);
    if (next != nullptr) {
      leads_there[next->candidate().tensor] = true;
      leads_there = with_ancestors(record, std::move(leads_there));
      leads_there[next->candidate().tensor] = false;
    }
    for (const std::int64_t count : comparable_counts(trial.activation->shape)) {
      for (const Candidate& candidate : finder_.with_count(count)) {
        if (candidate.graph == number && !is_verified[candidate.tensor] &&
            leads_there[candidate.tensor] && !only_rearranges(candidate.record) &&
            holds_integers(candidate.record) == holds_integers(*trial.activation)) {
          return &candidate;
        }
      }
    }
    return nullptr;
  }

  /// An activation without a counterpart is harmless if a later one agrees further along the graph.
  /// Otherwise it is so wrong that nothing resembles it, provided the capture has a node for it.
  std::optional<Failure> find_failure() {
    const Trial* furthest = nullptr;
    const Trial* different = nullptr;
    std::vector<const Trial*> missing;
    for (const Trial& trial : trials_) {
      if (!trial.counterpart) {
        missing.push_back(&trial);
      } else if (!trial.agrees()) {
        different = &trial;
        break;
      } else if (!furthest || trial.candidate().position() > furthest->candidate().position()) {
        furthest = &trial;
        missing.clear();
      }
    }
    const Trial* neighbour = different != nullptr ? different : furthest;
    const std::int64_t number = neighbour != nullptr ? neighbour->candidate().graph : graphs_[0];
    for (const Trial* trial : missing) {
      if (const Candidate* guess = guess_node(*trial, number, different)) return {{trial, guess}};
    }
    if (different == nullptr) return std::nullopt;
    return {{different, &different->candidate()}};
  }

  Pair pair_of(const Trial& trial, const Candidate* candidate) {
    Pair pair{.node = describe(graph(candidate->graph), candidate->node),
              .activation = {{trial.activation->name, type_text(*trial.activation)}},
              .allowed = trial.allowed};
    if (candidate->record.op == "NONE") {
      pair.reasons.push_back(fmt::format("it is an input of this node: {} {:?}",
                                         type_text(candidate->record), candidate->record.name));
    }
    if (trial.counterpart) {
      pair.activation->layout = trial.counterpart->layout;
      pair.set_distance(trial.counterpart->distance, candidate->record);
    }
    return pair;
  }

  void report_failure(const Failure& failure) {
    Pair pair = pair_of(*failure.trial, failure.candidate);
    if (!pair.distance) {
      pair.reasons.emplace_back("no node resembles it; this is the first that has its size");
    }
    report_.first_different = pair;
    const GraphRecord& record = graph(failure.candidate->graph);
    report_.suspects =
        find_suspects(record, failure.candidate->node, verified(record, failure.trial));
  }

  void tabulate(const std::optional<Failure>& failure) {
    LayerTable table;
    for (const auto& [place, trial] : by_node()) {
      table.add(graph(place.first), place.second, trial->error(),
                failure && failure->trial == trial);
    }
    report_.layers = std::move(table.rows);
  }

  void add_notes() {
    if (trials_.empty()) return;
    const Trial& input = trials_.front();
    if (report_.exit_status() != 0 && !input.counterpart) {
      report_.notes.push_back(fmt::format(
          "the capture lacks the first activation, {} {}. Did both runs have the same input?",
          input.activation->name, type_text(*input.activation)));
    }
    if (!report_.first_different && !trials_.back().counterpart) {
      ++report_.unjudged;
      report_.notes.push_back(fmt::format("the capture has no node for the last activation, {} {}",
                                          trials_.back().activation->name,
                                          type_text(*trials_.back().activation)));
    }
  }

  const capture::Reader& reader_;
  std::span<const std::int64_t> graphs_;
  const CounterpartFinder& finder_;
  std::vector<Trial> trials_;
  /// The one that was last asked for.
  std::optional<GraphRecord> graph_;
  DiffReport report_{.against_activations = true};
};

}  // namespace

DiffReport diff_activations(const capture::Reader& capture, const std::string& path,
                            const DiffOptions& options) {
  const MappedFile file(path);
  const std::vector<SafetensorsEntry> activations = read_activations(file, path);
  std::vector<MapRule> rules;
  if (!options.map.empty()) rules = read_map(options.map, activations);
  const std::vector<std::int64_t> graphs = choose_graphs(capture, "--graphs", options.graphs);
  CounterpartFinder finder(capture, graphs, activations);
  return ActivationDiff(capture, graphs, finder, pair_up(activations, rules, finder))
      .run(options.tolerance);
}

}  // namespace einloom::inspect

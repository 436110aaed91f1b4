// Judging a capture by the activations of the model that it was ported from.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "inspect/diff/ancestry.h"
#include "inspect/diff/blame.h"
#include "inspect/diff/diff.h"
#include "storage/mapped_file.h"

namespace einloom::inspect {
namespace {

using capture::GraphRecord;

std::vector<SafetensorsEntry> read_activations(const MappedFile& file, const std::string& path) {
  std::vector<SafetensorsEntry> activations = read_safetensors(file.bytes(), path);
  std::erase_if(activations, [](const SafetensorsEntry& entry) { return entry.bytes.empty(); });
  if (activations.empty()) fail("{}: it holds no activations", path);
  std::ranges::stable_sort(activations, {},
                           [](const SafetensorsEntry& entry) { return order_of(entry.name); });
  return activations;
}

/// Puts the trials into a report.
class ActivationDiff {
 public:
  ActivationDiff(const capture::Reader& reader, const Dataflow& flow, std::span<const Trial> trials)
      : reader_(reader), flow_(flow), trials_(trials) {}

  DiffReport run(const std::optional<Blame>& blame) && {
    for (const Trial& trial : trials_) {
      if (blame && blame->trial == &trial) report_blame(*blame);
      if (trial.counterpart) {
        report_.add(pair_of(trial, *trial.counterpart));
        report_.rounding = std::max(report_.rounding, trial.rounding);
      } else {
        ++report_.unpaired[1];
      }
    }
    tabulate(blame);
    add_notes();
    return std::move(report_);
  }

 private:
  const GraphRecord& graph(std::int64_t number) {
    if (!graph_ || graph_->number != number) graph_ = reader_.graph(number);
    return *graph_;
  }

  /// Without a distance.
  Pair pair_of(const Trial& trial, int index) {
    const FlowTensor& place = flow_[index];
    const GraphRecord& record = graph(place.graph);
    Pair pair{.node = describe(record, place.node),
              .activation = {{trial.activation->name, type_text(*trial.activation)}},
              .allowed = trial.allowed};
    const capture::TensorRecord& tensor = record.tensors[place.tensor];
    if (tensor.op == "NONE") {
      pair.reasons.push_back(
          fmt::format("it is an input of this node: {} {:?}", type_text(tensor), tensor.name));
    }
    return pair;
  }

  Pair pair_of(const Trial& trial, const Counterpart& counterpart) {
    Pair pair = pair_of(trial, counterpart.candidate->index);
    pair.activation->layout = describe(counterpart.layout);
    pair.set_distance(counterpart.distance, counterpart.candidate->record);
    return pair;
  }

  /// Empty if the pair's figures say it all.
  std::string explain(const Blame& blame) {
    const Trial& trial = *blame.trial;
    switch (blame.kind) {
      case Blame::Kind::values: return "";
      case Blame::Kind::order:
        return fmt::format("it has the activation's shape and values, but in another order ({})",
                           describe(trial.scrambled_as.value_or(Layout::Kind::permuted)));
      case Blame::Kind::unrelated:
        return "no node resembles it; this is the first that has its size";
      case Blame::Kind::shape:
        return fmt::format(
            "the shape differs: outermost axis first, it is {} in the capture and {} in the "
            "activations",
            einloom::to_text(flow_[blame.index].shape),
            einloom::to_text(essential_shape(*trial.activation)));
      case Blame::Kind::size:
        return "the shape differs: no node has its size, and this op is the next to change the "
               "size";
      case Blame::Kind::lost_sum:
        return fmt::format("the model adds {} to {}, but the port passes that to this {}",
                           blame.terms[1]->activation->name, blame.terms[0]->activation->name,
                           flow_[blame.index].op);
      case Blame::Kind::lost_step: break;
    }
    const int use = flow_.first_use(blame.index);
    if (use == capture::none) return "the port lacks this step: it ends with the activation before";
    return fmt::format(
        "the port lacks this step: node {} ({}) reads the activation before as it is",
        flow_[use].node, flow_[use].op);
  }

  void report_blame(const Blame& blame) {
    const Trial& failed = *blame.trial;
    Pair pair =
        blame.counterpart ? pair_of(failed, *blame.counterpart) : pair_of(failed, blame.index);
    if (std::string reason = explain(blame); !reason.empty()) {
      pair.reasons.push_back(std::move(reason));
    }
    const FlowTensor& place = flow_[blame.index];
    const GraphRecord& record = graph(place.graph);
    std::vector<bool> verified(record.tensors.size());
    const Trial* missing = nullptr;
    for (const Trial& trial : trials_.first(&failed - trials_.data())) {
      if (trial.agrees()) {
        missing = nullptr;
        if (trial.candidate().graph == place.graph) verified[trial.candidate().tensor] = true;
      } else if (trial.is_evidence) {
        missing = &trial;
      }
    }
    if (missing != nullptr) {
      pair.reasons.push_back(
          fmt::format("no node holds {}, which comes before it", missing->activation->name));
    }
    report_.first_different = pair;
    report_.suspects =
        find_suspects(record, place.node, with_ancestors(record, std::move(verified)));
  }

  void tabulate(const std::optional<Blame>& blame) {
    std::multimap<int, const Trial*> by_node;
    for (const Trial& trial : trials_) {
      if (trial.counterpart) by_node.emplace(trial.index(), &trial);
    }
    LayerTable table;
    std::set<std::int64_t> graphs;
    for (const auto& [index, trial] : by_node) {
      graphs.insert(flow_[index].graph);
      table.add(graph(flow_[index].graph), flow_[index].node, trial->error(),
                blame && blame->trial == trial);
    }
    report_.graphs = std::ssize(graphs);
    report_.layers = std::move(table.rows);
  }

  void leave_unjudged(std::string note) {
    ++report_.unjudged;
    report_.notes.push_back(std::move(note));
  }

  void add_notes() {
    if (trials_.empty()) return;
    const auto title = [](const Trial& trial) {
      return trial.activation->name + " " + type_text(*trial.activation);
    };
    const Trial &first = trials_.front(), &last = trials_.back();
    if (report_.exit_status() != 0 && !first.counterpart && first.is_evidence) {
      report_.notes.push_back(fmt::format(
          "the capture lacks the first activation, {}. Did both runs have the same input?",
          title(first)));
    }
    if (report_.first_different) return;
    if (!last.is_evidence) {
      leave_unjudged(fmt::format(
          "the last activation, {}, is {} throughout, as a wrong port's may be. Try another input",
          title(last), last.activation->element(0)));
    } else if (!last.counterpart) {
      leave_unjudged("the capture has no node for the last activation, " + title(last));
    } else if (const std::optional<int> step = find_extra_step(flow_, last.index());
               step && !last.is_mapped) {
      const Finding node = describe(graph(flow_[*step].graph), flow_[*step].node);
      leave_unjudged(fmt::format(
          "the port goes on to change the last activation, {}: node {} ({}){}", title(last),
          node.node, flow_[*step].op, node.site.empty() ? "" : " at " + node.site));
    }
  }

  const capture::Reader& reader_;
  const Dataflow& flow_;
  std::span<const Trial> trials_;
  /// The one that was last asked for.
  std::optional<GraphRecord> graph_;
  DiffReport report_{.against_activations = true};
};

/// An activation whose node was left out would be blamed on a node that was not.
void require_every_node(const capture::Reader& reader, std::int64_t number) {
  const GraphRecord graph = reader.graph(number);
  if (std::ranges::count(graph.nodes, capture::NodeState::left_out, &capture::NodeRecord::state) >
      0) {
    fail("{}: activations may pair with any node. Record it again without --layers and --ops",
         reader.path());
  }
}

}  // namespace

DiffReport diff_activations(const capture::Reader& capture, const std::string& path,
                            const DiffOptions& options) {
  const MappedFile file(path);
  const std::vector<SafetensorsEntry> activations = read_activations(file, path);
  std::vector<MapRule> rules;
  if (!options.map.empty()) rules = read_map(options.map, activations);
  const std::vector<std::int64_t> graphs = choose_graphs(capture, "--graphs", options.graphs);
  for (const std::int64_t number : graphs) require_every_node(capture, number);
  const Dataflow flow(capture, graphs);
  CounterpartFinder finder(capture, graphs, flow, activations);
  const std::vector<Trial> trials =
      run_trials(capture, flow, finder, activations, rules, options.tolerance);
  DiffReport report = ActivationDiff(capture, flow, trials)
                          .run(find_blame(flow, finder, trials, options.tolerance));
  if (!options.tolerance) report.check_noise();
  return report;
}

}  // namespace einloom::inspect

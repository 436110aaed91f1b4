#include "inspect/check.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "capture/printable.h"
#include "inspect/fusion.h"
#include "inspect/referee/parts.h"
#include "inspect/referee/referee.h"
#include "inspect/replay/ending.h"
#include "inspect/replay/replay.h"
#include "inspect/runs/investigation.h"

namespace einloom::inspect {
namespace {

using capture::GraphRecord;
using capture::NodeRecord;
using capture::NodeState;
using capture::TensorRecord;

/// How far reading may run ahead of judging.
constexpr std::size_t most_pending_nodes = 64;
constexpr std::int64_t most_pending_bytes = 32 << 20;

/// A node on its way to a verdict.
struct Trial {
  Finding finding;
  std::int64_t bytes = 0;
  Precision precision;
  std::optional<double> replay_seconds;
  /// Each may throw `Unfit` or `Fault`.
  std::vector<std::future<Comparison>> parts;
};

bool made_nan(const Finding& finding) {
  const std::optional<Comparison>& seen = finding.comparison;
  // A FILL gives the NaN that it was asked for, such as the unused side of a choice.
  return seen && seen->holds_nan && !seen->reads_nan && seen->unwritten == 0 &&
         finding.op != "FILL";
}

Verdict decide(Trial trial) {
  Verdict verdict{.finding = std::move(trial.finding), .replay_seconds = trial.replay_seconds};
  try {
    Comparison whole;
    for (std::future<Comparison>& part : trial.parts) whole.merge(part.get());
    apply_cap(whole, trial.precision);
    if (!trial.parts.empty()) verdict.finding.comparison = whole;
    if (whole.wrong == 0) return verdict;
    verdict.kind = Verdict::Kind::wrong;
    verdict.finding.symptom = Symptom::values;
    verdict.finding.reason = whole.problem();
  } catch (const Fault& fault) {
    verdict.kind = Verdict::Kind::wrong;
    verdict.finding.symptom = fault.symptom;
    verdict.finding.reason = fault.what();
  } catch (const Unfit& unfit) {
    verdict.kind = Verdict::Kind::unchecked;
    if (dynamic_cast<const Unsupported*>(&unfit) != nullptr)
      verdict.finding.symptom = Symptom::unsupported;
    verdict.finding.reason = unfit.what();
  }
  return verdict;
}

/// For an element-wise op, the values from which the element at `place` is computed.
std::vector<double> inputs_at(const Operation& operation, const Index& place) {
  std::vector<double> inputs;
  for (View row : operation.sources) {
    if (!row.defined()) continue;
    for (const int dimension : {1, 2, 3})
      row = row.slice(dimension, place[dimension] % row.size(dimension));
    const Values values = row.decode();
    // A row is shorter if it is repeated, and longer if it has both halves of a GLU.
    for (std::int64_t i = place[0] % row.size(0); i < row.size(0); i += operation.result.size(0))
      inputs.push_back(values[i]);
  }
  return inputs;
}

/// The options that choose graphs and nodes, as on a command line.
std::string choice_text(const CheckOptions& options) {
  std::string nodes = options.selection.text();
  if (options.graphs.empty()) return nodes;
  return "--graphs " + options.graphs + (nodes.empty() ? "" : " " + nodes);
}

class Checker {
 public:
  Checker(const capture::Reader& reader, const CheckOptions& options)
      : reader_(reader), options_(options) {
    if (!options.device.empty())
      device_.emplace(options.replay_server, backend_name(options.device), options.time_limit);
  }

  bool has_found_fault() const { return report_.wrong > 0; }

  void check(std::int64_t number, Progress progress) {
    const GraphRecord& graph = graph_ = reader_.graph(number);
    ++report_.graphs;
    if (device_) require_chosen_ggml(reader_, graph, options_);
    needs_ggml_ = needs_ggml_ || !has_chosen_ggml(reader_, graph, options_);
    const std::string maker = build_of(graph).text();
    if (std::ranges::count(report_.recorded_with, maker) == 0)
      report_.recorded_with.push_back(maker);
    note_version(graph);
    is_by_op_ = is_by_op_ || is_recorded_by_op(graph);
    matches_.add(graph);
    progress.nodes = graph.nodes.size();
    for (; progress.node < progress.nodes; ++progress.node) {
      if (options_.on_progress) options_.on_progress(progress);
      if (!admits(graph, static_cast<int>(progress.node))) continue;
      pending_.push_back(open_trial(graph, static_cast<int>(progress.node)));
      pending_bytes_ += pending_.back().bytes;
      while (pending_.size() > most_pending_nodes ||
             (pending_.size() > 1 && pending_bytes_ > most_pending_bytes)) {
        close_oldest_trial();
      }
    }
    while (!pending_.empty()) close_oldest_trial();
    if (device_) investigate(graph, progress);
    for (Verdict& verdict : std::exchange(verdicts_, {})) pronounce(std::move(verdict));
  }

  /// `chosen_graphs` counts those that stopping early has skipped, too.
  Report finish(std::int64_t chosen_graphs) && {
    LeftOut& left_out = report_.left_out;
    left_out.graphs = std::ssize(reader_.graph_numbers()) - chosen_graphs;
    left_out.options = choice_text(options_);
    if (report_.graphs == chosen_graphs) report_matches();
    if (device_) report_.replayed_with = device_->build().text();
    report_.checked = report_.nodes - report_.unchecked;
    const std::vector<std::string>& notes = reader_.run().notes;
    report_.notes.insert(report_.notes.end(), notes.begin(), notes.end());
    if (!device_ && !options_.ggml.empty()) {
      add_note(
          "these verdicts are of the recorded values: nothing was replayed for them on the "
          "libraries of --ggml. To judge what those compute, add --device, as --device ggml:CPU.");
    }
    report_.tried_together = device_ && !options_.alone;
    advise_on_fusion();
    return std::move(report_);
  }

 private:
  /// Whether a node gets a verdict. If it ran and gets none, it is counted as left out.
  bool admits(const GraphRecord& graph, int index) {
    const NodeRecord& node = graph.nodes[index];
    if (node.state == NodeState::skipped) return false;
    const bool is_chosen = options_.selection.contains(graph.tensors[node.tensor]);
    if (is_chosen && node.state != NodeState::left_out) return true;
    ++(is_chosen ? report_.left_out.unrecorded : report_.left_out.nodes);
    if (node.state == NodeState::started && graph.outcome == capture::Outcome::crashed)
      add_note(fmt::format("the program ended inside {}, which was not chosen.",
                           title(describe(graph, index))));
    return false;
  }

  void report_matches() {
    const bool is_unrecorded = report_.left_out.unrecorded > 0;
    if (report_.nodes == 0 && is_unrecorded)
      fail("{}: the recording left out every node that is chosen", reader_.path());
    const std::string complaint = matches_.complaint();
    if (complaint.empty()) return;
    if (!matches_.any()) fail("{}: {}", reader_.path(), complaint);
    add_note(complaint);
  }

  void advise_on_fusion() {
    if (is_by_op_) return add_note(std::string(by_op_advice));
    if (report_.tried_together && options_.selection.ops.empty()) return;
    CheckOptions with_neighbours = options_;
    with_neighbours.selection.ops.clear();
    report_.fusion_commands =
        fusion_commands(reader_.path(), judged_backends_, needs_ggml_ ? "DIR" : options_.ggml,
                        choice_text(with_neighbours));
  }

  void note_version(const GraphRecord& graph) {
    using ggml_ops::newest_known;
    if (ggml_ops::parse_version(graph.ggml_version) <= newest_known) return;
    add_note(fmt::format(
        "the capture is from ggml {}, and this einloom knows the ops up to {}.{}: one whose "
        "meaning has changed since may look wrong.",
        graph.ggml_version, newest_known.major, newest_known.minor));
  }

  Trial open_trial(const GraphRecord& graph, int index) {
    Trial trial{.finding = describe(graph, index)};
    if (!device_) note_overlaps(trial.finding, graph);
    const auto adjourn = [&] {
      std::promise<Comparison> verdict;
      verdict.set_exception(std::current_exception());
      trial.parts.push_back(verdict.get_future());
    };
    try {
      begin(trial, graph, graph.nodes[index]);
    } catch (const Unfit&) {
      adjourn();
    } catch (const Fault&) {
      adjourn();
    }
    return trial;
  }

  void begin(Trial& trial, const GraphRecord& graph, const NodeRecord& node) {
    const TensorRecord& tensor = graph.tensors[node.tensor];
    if (computes_nothing(tensor)) return begin_view(trial, graph, node);
    if (element_count(tensor) == 0) return;
    if (node.state == NodeState::not_reached) throw Unfit("the recording ended before it");
    const bool ended_here =
        node.state == NodeState::started && graph.outcome == capture::Outcome::crashed;
    if (ended_here && !device_) judge_ending(graph, trial.finding.node);

    Operation operation = load_operation(reader_, graph, node);
    if (const std::string stray = find_stray_index(operation); !stray.empty())
      throw Fault(Symptom::stray_index, stray);
    operation.result = View(tensor, std::make_shared<const Bytes>(result_of(trial, graph, node)));
    trial.bytes = span_bytes(tensor);
    for (const int source : tensor.sources) {
      if (source != capture::none) trial.bytes += span_bytes(graph.tensors[source]);
    }
    if (operation.op() == "OPT_STEP_ADAMW")
      add_note("of OPT_STEP_ADAMW, the new weights were judged, but not the moments.");
    submit(trial, operation);
  }

  /// For the op that ran as the program ended. Throws a `Fault` only if something points at it.
  [[noreturn]] void judge_ending(const GraphRecord& graph, int index) const {
    const NodeRecord& node = graph.nodes[index];
    const std::string& words = reader_.run().ending;
    const std::string how = words.empty() ? "" : ": it " + words;
    const Ending ending = ending_of(words);
    const std::string crash = "the program ended inside this op" + how;
    std::string stray;
    try {
      stray = find_stray_index(load_operation(reader_, graph, node));
    } catch (const Unfit&) {
      if (ending == Ending::crash) throw Fault(Symptom::crash, crash);
    }
    if (!stray.empty()) throw Fault(Symptom::crash, fmt::format("{}; {}", crash, stray));
    if (ending == Ending::crash) throw Fault(Symptom::crash, crash);
    if (ending == Ending::interruption) throw Unfit("the program was stopped while it ran" + how);
    if (const std::optional<Fault> fault = fault_in_replay(graph, index))
      throw Fault(fault->symptom, fmt::format("{}; in a replay {}", crash, fault->what()));
    throw Unfit(fmt::format("{}; nothing shows that the op was the cause", crash));
  }

  /// On the back end that recorded the node, if this machine has it.
  std::optional<Fault> fault_in_replay(const GraphRecord& graph, int index) const {
    const NodeRecord& node = graph.nodes[index];
    if (options_.replay_server.empty() || !has_chosen_ggml(reader_, graph, options_))
      return std::nullopt;
    try {
      load_operation(reader_, graph, node);  // which keeps malformed nodes from ggml
      Replayer replayer(options_.replay_server, node.device, options_.time_limit);
      replay_alone(replayer, graph, index);
      return std::nullopt;
    } catch (const Fault& fault) {
      return fault;
    } catch (const Unfit&) {
      return std::nullopt;
    }
  }

  /// A view computes nothing, and the reader has checked its bounds. Where a capture stores its
  /// value all the same, that must be what its source holds.
  void begin_view(Trial& trial, const GraphRecord& graph, const NodeRecord& node) {
    if (node.output == capture::no_value || node.inputs.empty()) return;
    if (node.inputs[0] == capture::no_value) return;
    const TensorRecord& view = graph.tensors[node.tensor];
    if (view.sources[0] == capture::none || !find_type(view)) return;
    const TensorRecord& source = graph.tensors[view.sources[0]];
    const std::int64_t offset = view.view_offset - source.view_offset;
    if (offset < 0 || offset > span_bytes(source) - span_bytes(view)) return;
    const View seen(view, std::make_shared<const Bytes>(reader_.value(node.inputs[0], source)),
                    offset);
    const View stored(view, std::make_shared<const Bytes>(reader_.value(node.output, view)));
    submit(trial, {&graph, bare_record("CONT"), {seen}, stored});
  }

  Bytes result_of(Trial& trial, const GraphRecord& graph, const NodeRecord& node) {
    const TensorRecord& tensor = graph.tensors[node.tensor];
    if (!device_) {
      if (node.output == capture::no_value) throw Unfit("the capture lacks its result");
      return reader_.value(node.output, tensor);
    }
    trial.finding.device = device_->device();
    Bytes bytes = replay_alone(*device_, graph, trial.finding.node, &trial);
    if (trial.finding.device == node.device && node.output != capture::no_value) {
      ++report_.comparable;
      if (gather(tensor, bytes) == gather(tensor, reader_.value(node.output, tensor)))
        ++report_.identical;
    }
    return bytes;
  }

  /// Tells `trial` who computed the node, and how fast.
  Bytes replay_alone(Replayer& replayer, const GraphRecord& graph, int node,
                     Trial* trial = nullptr) const {
    const Excerpt excerpt = cut(reader_, graph, std::array{node});
    const Replayed replayed = replayer.run(excerpt, {});
    if (trial != nullptr) {
      trial->finding.device = replayed.devices[0];
      trial->replay_seconds = replayed.seconds;
    }
    return replayer.read(excerpt.graph.nodes[0].tensor);
  }

  void submit(Trial& trial, const Operation& operation) {
    trial.precision = precision_of(operation, trial.finding.device);
    for (Operation& part : split_into_parts(operation)) {
      trial.parts.push_back(workers_.submit(
          Workers::Task([part = std::move(part), precision = trial.precision]() mutable {
            return judge(std::exchange(part, {}), precision);  // which frees its bytes early
          })));
    }
  }

  void close_oldest_trial() {
    Trial trial = std::move(pending_.front());
    pending_.pop_front();
    pending_bytes_ -= trial.bytes;
    verdicts_.push_back(decide(std::move(trial)));
  }

  void investigate(const GraphRecord& graph, Progress progress) {
    Examiner examiner(*device_, workers_);
    investigation_.diagnose(graph, verdicts_, examiner);
    if (options_.alone) return;
    const auto show = [&](int node) {
      progress.node = node;
      progress.is_whole = true;
      if (options_.on_progress) options_.on_progress(progress);
    };
    const Coverage coverage =
        investigation_.search(graph, verdicts_, examiner, {options_.most_mebibytes << 20, show});
    report_.together += coverage.nodes;
    for (const std::string& obstacle : coverage.obstacles) add_note(obstacle + ".");
  }

  void add_note(const std::string& note) {
    if (std::ranges::count(report_.notes, note) == 0) report_.notes.push_back(note);
  }

  /// In a longer run, a node may have read other values than the recorded ones.
  void add_worst_inputs(Finding& finding) const {
    if (finding.symptom != Symptom::values || finding.run.size() != 1) return;
    const NodeRecord& node = graph_.nodes[finding.node];
    const ggml_ops::Op* op = ggml_ops::find_op(op_description(graph_.tensors[node.tensor]));
    if (op == nullptr || op->cut != ggml_ops::Cut::elementwise) return;
    finding.worst_inputs =
        inputs_at(load_operation(reader_, graph_, node), finding.comparison->worst.place);
  }

  void pronounce(Verdict verdict) {
    add_worst_inputs(verdict.finding);
    if (options_.on_verdict) options_.on_verdict(verdict);
    ++report_.nodes;
    if (verdict.finding.comparison && !verdict.finding.device.empty())
      judged_backends_.insert(device_ ? device_->device() : verdict.finding.device);
    if (!report_.first_nan && made_nan(verdict.finding)) report_.first_nan = verdict.finding;
    if (verdict.kind == Verdict::Kind::wrong)
      report_.add_wrong(std::move(verdict.finding));
    else if (verdict.kind == Verdict::Kind::unchecked)
      report_.add_unchecked(std::move(verdict.finding));
  }

  const capture::Reader& reader_;
  const CheckOptions& options_;
  std::optional<Replayer> device_;
  Report report_;
  capture::Matches matches_{options_.selection};
  bool needs_ggml_ = false;
  bool is_by_op_ = false;
  std::set<std::string> judged_backends_;
  GraphRecord graph_;  // which the workers may still read while an exception leaves `check`
  std::deque<Trial> pending_;
  std::int64_t pending_bytes_ = 0;
  std::vector<Verdict> verdicts_;  // of the current graph
  Investigation investigation_{reader_};
  Workers workers_;
};

}  // namespace

std::string backend_name(const std::string& device) {
  constexpr std::string_view prefix = "ggml:";
  if (!device.starts_with(prefix))
    fail("a capture replays on ggml's devices, such as ggml:CPU, and not on {:?}", device);
  return device.substr(prefix.size());
}

// moshi.cpp does not say which ggml it has, and its ops are translated to einloom's.
bool has_chosen_ggml(const capture::Reader& reader, const GraphRecord& graph,
                     const CheckOptions& options) {
  return !options.ggml.empty() || reader.run().writer == "moshi.cpp" || build_of(graph).is_own();
}

void require_chosen_ggml(const capture::Reader& reader, const GraphRecord& graph,
                         const CheckOptions& options) {
  if (has_chosen_ggml(reader, graph, options)) return;
  fail(
      "{} was recorded with {}, but einloom has {}, so a replay would test other kernels. Add "
      "--ggml DIR with the folder of that program's ggml libraries, or --ggml own for einloom's",
      reader.path(), capture::printable(build_of(graph).text()),
      Build{ggml_version(), ggml_commit()}.text());
}

Report check(const std::string& path, const CheckOptions& options) {
  const capture::Reader reader(path);
  const std::vector<std::int64_t>& numbers =
      capture::choose_graphs(reader, "--graphs", options.graphs);
  if (numbers.empty()) fail("{} holds no graph", path);
  Checker checker(reader, options);
  for (std::size_t i = 0; i < numbers.size() && !(options.stops_early && checker.has_found_fault());
       ++i) {
    try {
      checker.check(numbers[i], {.graph = i, .graphs = numbers.size()});
    } catch (const std::bad_alloc&) {
      fail("{}: graph {} needs more memory than there is", path, numbers[i]);
    }
  }
  return std::move(checker).finish(std::ssize(numbers));
}

}  // namespace einloom::inspect

#include "inspect/check.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "capture/ranges.h"
#include "inspect/parts.h"
#include "inspect/referee.h"
#include "inspect/replay.h"
#include "inspect/workers.h"

namespace einloom::inspect {
namespace {

using capture::GraphRecord;
using capture::NodeRecord;
using capture::NodeState;
using capture::TensorRecord;

/// How far reading may run ahead of judging.
constexpr std::size_t most_pending_nodes = 64;
constexpr std::int64_t most_pending_bytes = 32 << 20;

/// Says what is wrong with a node that has no result to compare.
class Fault : public Error {
 public:
  using Error::Error;
};

/// A node on its way to a verdict.
struct Trial {
  Finding finding;
  std::int64_t bytes = 0;
  Precision precision;
  std::optional<double> replay_seconds;
  /// Each may throw `Unfit` or `Fault`.
  std::vector<std::future<Comparison>> parts;
};

bool is_newer(const std::string& version, const std::string& than) {
  return strverscmp(version.c_str(), than.c_str()) > 0;
}

bool holds_nan(const View& view) {
  return std::ranges::any_of(view.decode(), [](double x) { return std::isnan(x); });
}

std::string problem_text(const Comparison& comparison) {
  std::string text = fmt::format("{} of {} elements {} wrong", comparison.wrong,
                                 comparison.elements, comparison.wrong == 1 ? "is" : "are");
  return comparison.unwritten == 0
             ? text
             : fmt::format("{}; {} never written", text, comparison.unwritten);
}

bool made_nan(const Finding& finding) {
  const std::optional<Comparison>& seen = finding.comparison;
  return seen && seen->holds_nan && !seen->reads_nan && seen->unwritten == 0;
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
    verdict.finding.reason = problem_text(whole);
  } catch (const Fault& fault) {
    verdict.kind = Verdict::Kind::wrong;
    verdict.finding.reason = fault.what();
  } catch (const Unfit& unfit) {
    verdict.kind = Verdict::Kind::unchecked;
    verdict.finding.reason = unfit.what();
  }
  return verdict;
}

class Checker {
 public:
  Checker(const capture::Reader& reader, const CheckOptions& options)
      : reader_(reader), options_(options) {
    if (options.device.empty()) return;
    if (!options.device.starts_with("ggml:")) {
      fail("a capture replays on ggml's devices, such as ggml:CPU, and not on {:?}",
           options.device);
    }
    device_.emplace(options.replay_server, reader.path(), options.device.substr(5));
  }

  void check(const GraphRecord& graph, Progress progress) {
    ++report_.graphs;
    note_version(graph);
    progress.nodes = graph.nodes.size();
    for (; progress.node < progress.nodes; ++progress.node) {
      if (options_.on_progress) options_.on_progress(progress);
      if (graph.nodes[progress.node].state == NodeState::skipped) continue;
      pending_.push_back(open_trial(graph, static_cast<int>(progress.node)));
      pending_bytes_ += pending_.back().bytes;
      while (pending_.size() > most_pending_nodes ||
             (pending_.size() > 1 && pending_bytes_ > most_pending_bytes)) {
        close_oldest_trial();
      }
    }
  }

  Report finish() && {
    while (!pending_.empty()) close_oldest_trial();
    report_.checked = report_.nodes - report_.unchecked;
    const std::vector<std::string>& notes = reader_.run().notes;
    report_.notes.insert(report_.notes.end(), notes.begin(), notes.end());
    return std::move(report_);
  }

 private:
  void note_version(const GraphRecord& graph) {
    if (!report_.notes.empty() || !is_newer(graph.ggml_version, ggml_version())) return;
    report_.notes.push_back(fmt::format(
        "the capture is from ggml {}, and this einloom knows the ops of {}: an op that has gained "
        "a parameter since may look wrong.",
        graph.ggml_version, ggml_version()));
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
    const bool crashed =
        node.state == NodeState::started && graph.outcome == capture::Outcome::crashed;
    if (crashed && !device_) throw Fault(crash_text(graph, node));

    Operation operation = load_operation(reader_, graph, node);
    if (const std::string stray = find_stray_index(operation); !stray.empty()) throw Fault(stray);
    operation.result = View(tensor, std::make_shared<const Bytes>(result_of(trial, graph, node)));
    trial.bytes = span_bytes(tensor);
    for (const int source : tensor.sources) {
      if (source != capture::none) trial.bytes += span_bytes(graph.tensors[source]);
    }
    if (lift::has_rule(operation.op)) {
      submit(trial, operation);
    } else {
      ask_cpu(trial, tensor, operation);
    }
  }

  std::string crash_text(const GraphRecord& graph, const NodeRecord& node) const {
    std::string text = "the program ended inside this op";
    if (!reader_.run().ending.empty()) text += ": it " + reader_.run().ending;
    try {
      const std::string stray = find_stray_index(load_operation(reader_, graph, node));
      return stray.empty() ? text : fmt::format("{}; {}", text, stray);
    } catch (const Unfit&) {
      return text;
    }
  }

  /// A view computes nothing, and the reader has checked its bounds. Where a capture stores its
  /// value all the same, that must be what its source holds.
  void begin_view(Trial& trial, const GraphRecord& graph, const NodeRecord& node) {
    if (node.output == capture::no_value || node.inputs.empty()) return;
    if (node.inputs[0] == capture::no_value) return;
    const TensorRecord& view = graph.tensors[node.tensor];
    if (view.sources[0] == capture::none || !find_type(view.type)) return;
    const TensorRecord& source = graph.tensors[view.sources[0]];
    const std::int64_t offset = view.view_offset - source.view_offset;
    if (offset < 0 || offset > span_bytes(source) - span_bytes(view)) return;
    const View seen(view, std::make_shared<const Bytes>(reader_.value(node.inputs[0], source)),
                    offset);
    const View stored(view, std::make_shared<const Bytes>(reader_.value(node.output, view)));
    submit(trial, {.op = "CONT", .sources = {seen}, .result = stored});
  }

  Bytes result_of(Trial& trial, const GraphRecord& graph, const NodeRecord& node) {
    const TensorRecord& tensor = graph.tensors[node.tensor];
    if (!device_) {
      if (node.output == capture::no_value) throw Unfit("the capture lacks its result");
      return reader_.value(node.output, tensor);
    }
    Replayed replayed = device_->run(graph.number, trial.finding.node);
    if (replayed.outcome == Replayed::Outcome::unfit) throw Unfit(replayed.text);
    if (replayed.outcome == Replayed::Outcome::crashed) {
      trial.finding.device = options_.device.substr(5);
      throw Fault("it crashed: " + replayed.text);
    }
    trial.finding.device = replayed.text;
    trial.replay_seconds = replayed.seconds;
    if (replayed.text == node.device && node.output != capture::no_value) {
      ++report_.comparable;
      if (gather(tensor, replayed.bytes) == gather(tensor, reader_.value(node.output, tensor))) {
        ++report_.identical;
      }
    }
    return std::move(replayed.bytes);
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

  /// For an op without a rule.
  void ask_cpu(Trial& trial, const TensorRecord& tensor, const Operation& operation) {
    if (trial.finding.device == "CPU") {
      throw Unfit("einloom has no reference for it, and the CPU back end cannot judge itself");
    }
    if (!cpu_) cpu_.emplace(options_.replay_server, reader_.path(), "CPU");
    Replayed replayed = cpu_->run(trial.finding.graph, trial.finding.node);
    if (replayed.outcome != Replayed::Outcome::computed) {
      throw Unfit("einloom has no reference for it, and on the CPU back end: " + replayed.text);
    }
    trial.finding.notes.emplace_back("judged against ggml's CPU back end, not against float64");
    const View trusted(tensor, std::make_shared<const Bytes>(std::move(replayed.bytes)));
    trial.parts.push_back(workers_.submit(Workers::Task([operation, trusted] {
      Comparison comparison = judge_against(operation.result, trusted, second_opinion_share);
      for (std::size_t i = 0; comparison.holds_nan && i < operation.sources.size(); ++i) {
        if (operation.has(i) && holds_nan(operation.sources[i])) comparison.reads_nan = true;
      }
      return comparison;
    })));
  }

  void close_oldest_trial() {
    Trial trial = std::move(pending_.front());
    pending_.pop_front();
    pending_bytes_ -= trial.bytes;
    Verdict verdict = decide(std::move(trial));
    if (options_.on_verdict) options_.on_verdict(verdict);
    ++report_.nodes;
    if (!report_.first_nan && made_nan(verdict.finding)) report_.first_nan = verdict.finding;
    if (verdict.kind == Verdict::Kind::wrong)
      report_.add_wrong(std::move(verdict.finding));
    else if (verdict.kind == Verdict::Kind::unchecked)
      report_.add_unchecked(std::move(verdict.finding));
  }

  const capture::Reader& reader_;
  const CheckOptions& options_;
  std::optional<Replayer> device_, cpu_;
  Report report_;
  std::deque<Trial> pending_;
  std::int64_t pending_bytes_ = 0;
  Workers workers_;
};

}  // namespace

Report check(const std::string& path, const CheckOptions& options) {
  const capture::Reader reader(path);
  const std::vector<std::int64_t>& numbers =
      capture::choose_graphs(reader, "--graphs", options.graphs);
  if (numbers.empty()) fail("{} holds no graph", path);
  Checker checker(reader, options);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    checker.check(reader.graph(numbers[i]), {.graph = i, .graphs = numbers.size()});
  }
  return std::move(checker).finish();
}

}  // namespace einloom::inspect

#include "inspect/profile/profile.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/error.h"
#include "capture/digest.h"
#include "ggml_ops/nodes.h"
#include "inspect/replay/replay.h"

namespace einloom::inspect {
namespace {

using capture::GraphRecord;
using capture::TensorRecord;

constexpr double least_change = 1.1;

/// Equal for nodes that take the same path through a back end.
std::string kernel_key(const GraphRecord& graph, const TensorRecord& node) {
  const auto layout = [&](const TensorRecord& tensor) {
    const bool is_repacked =
        tensor.buffer != capture::none && graph.buffers[tensor.buffer].repacked;
    return fmt::format("{} {} {};", type_text(tensor), tensor.nb, is_repacked);
  };
  std::string key =
      fmt::format("{} {} {} {}", op_description(node), node.op_params, graph.threads, layout(node));
  for (const int source : node.sources)
    key += source == capture::none ? ";" : layout(graph.tensors[source]);
  return key;
}

double dense_bytes(const View& view) {
  const ggml_type_traits& type = traits_of(view.type());
  return static_cast<double>(view.elements()) / type.blck_size * type.type_size;
}

/// A multiplication and an addition count as two. Masked scores count too.
double operations_of(const Operation& operation) {
  const std::vector<View>& sources = operation.sources;
  if (operation.facts().kind == ggml_ops::Kind::product)
    return 2.0 * operation.result.elements() * sources[0].size(0);
  if (operation.facts().kind != ggml_ops::Kind::attention) return 0;
  const std::int64_t keys = operation.has(5) ? sources[5].size(0) : sources[1].size(1);
  return 2.0 * keys * (sources[0].elements() + operation.result.elements());
}

/// Each element once. Of a table, a cache or the experts, only what the indices pick.
double bytes_of(const Operation& operation) {
  const std::optional<int> indices = operation.facts().index_source();
  const auto touched = [&](const View& view, int role) {
    if (!indices || !operation.has(*indices)) return dense_bytes(view);
    const ggml_ops::Indexing& indexing = *operation.facts().sources[*indices].indexing;
    if (indexing.indexed != role) return dense_bytes(view);
    Values picked = operation.sources[*indices].decode();
    std::ranges::sort(picked);
    const auto distinct = std::ranges::unique(picked).begin() - picked.begin();
    return dense_bytes(view) * distinct / std::max<std::int64_t>(view.size(indexing.dimension), 1);
  };
  double bytes = touched(operation.result, ggml_ops::Indexing::result);
  for (int i = 0; i < std::ssize(operation.sources); ++i) {
    const bool is_destination = operation.op() == "SET_ROWS" && i == 2;
    if (operation.has(i) && !ignores_values(operation.op(), i) && !is_destination)
      bytes += touched(operation.sources[i], i);
  }
  return bytes;
}

class Profiler {
 public:
  Profiler(const capture::Reader& reader, const ProfileOptions& options)
      : reader_(reader), options_(options) {
    profile_.device = options.builds[0].device.empty() ? "ggml:CPU" : options.builds[0].device;
    for (const CheckOptions& build : options.builds) {
      replayers_.emplace_back(build.replay_server, backend_name(profile_.device), build.time_limit);
      profile_.builds.push_back(replayers_.back().build().text());
    }
  }

  void add(const GraphRecord& graph) {
    require_chosen_ggml(reader_, graph, options_.builds[0]);
    matches_.add(graph);
    for (int node = 0; node < std::ssize(graph.nodes); ++node) {
      const TensorRecord& tensor = graph.tensors[graph.nodes[node].tensor];
      if (computes_nothing(tensor) || element_count(tensor) == 0) continue;
      if (!options_.builds[0].selection.contains(tensor)) {
        profile_.unchosen += graph.nodes[node].state != capture::NodeState::skipped;
        continue;
      }
      profile_.left_out += graph.nodes[node].state == capture::NodeState::left_out;
      if (graph.nodes[node].state != capture::NodeState::finished) continue;
      const auto [known, is_new] = kernels_.try_emplace(kernel_key(graph, tensor));
      if (is_new) known->second = measured(graph, node);
      ++known->second.count;
      add_to_group(tensor.groups.empty() ? "" : tensor.groups[0], known->second);
    }
  }

  Profile finish() && {
    profile_.note = matches_.complaint();
    if (!profile_.note.empty() && !matches_.any()) fail("{}: {}", reader_.path(), profile_.note);
    for (auto& [key, kernel] : kernels_)
      (kernel.timings.empty() ? profile_.untimed : profile_.kernels).push_back(std::move(kernel));
    std::ranges::stable_sort(profile_.kernels, std::greater(),
                             [](const Kernel& kernel) { return kernel.total(0); });
    return std::move(profile_);
  }

 private:
  Kernel measured(const GraphRecord& graph, int node) {
    Kernel kernel{
        .first = describe(graph, node),
        .parameters = ggml_ops::parameters_text(graph.tensors[graph.nodes[node].tensor],
                                                ggml_ops::parse_version(graph.ggml_version))};
    try {
      const Operation operation = load_operation(reader_, graph, graph.nodes[node]);
      kernel.operations = operations_of(operation);
      kernel.bytes = bytes_of(operation);
      time(cut(reader_, graph, std::array{node}), kernel);
    } catch (const Unfit& unfit) {
      kernel.first.reason = unfit.what();
    } catch (const Fault& fault) {
      kernel.first.reason = fault.what();
    }
    return kernel;
  }

  // The builds take turns, so that a busy moment slows both.
  void time(const Excerpt& excerpt, Kernel& kernel) {
    std::vector<capture::Digest> results;
    for (Replayer& replayer : replayers_) {
      replayer.run(excerpt, {});
      const Bytes result = replayer.read(excerpt.graph.nodes[0].tensor);
      results.push_back(capture::digest_of(gather(excerpt.result(0), result)));
    }
    kernel.bits_differ = results.front() != results.back();
    std::vector<std::vector<double>> seconds(replayers_.size());
    for (int repeat = 0; repeat < options_.repeats; ++repeat) {
      for (std::size_t build = 0; build < replayers_.size(); ++build)
        seconds[build].push_back(replayers_[build].run(excerpt, {}).seconds);
    }
    for (std::vector<double>& runs : seconds) {
      std::ranges::sort(runs);
      kernel.timings.push_back({runs[runs.size() / 2], runs.front(), runs.back()});
    }
  }

  void add_to_group(const std::string& name, const Kernel& kernel) {
    if (kernel.timings.empty()) return;
    const auto [place, is_new] = groups_.try_emplace(name, profile_.groups.size());
    if (is_new) profile_.groups.push_back({name, 0, std::vector<double>(replayers_.size())});
    GroupTime& group = profile_.groups[place->second];
    ++group.nodes;
    for (std::size_t build = 0; build < replayers_.size(); ++build)
      group.seconds[build] += kernel.timings[build].median;
  }

  const capture::Reader& reader_;
  const ProfileOptions& options_;
  capture::Matches matches_{options_.builds[0].selection};
  std::deque<Replayer> replayers_;
  std::map<std::string, Kernel> kernels_;
  std::map<std::string, std::size_t> groups_;
  Profile profile_;
};

}  // namespace

bool Kernel::speed_differs() const {
  const Timing &a = timings.front(), &b = timings.back();
  return a.fastest > least_change * b.slowest || b.fastest > least_change * a.slowest;
}

double Profile::total(std::size_t build) const {
  double seconds = 0;
  for (const Kernel& kernel : kernels) seconds += kernel.total(build);
  return seconds;
}

Profile profile(const std::string& path, const ProfileOptions& options) {
  const capture::Reader reader(path);
  const std::vector<std::int64_t> numbers =
      capture::choose_graphs(reader, "--graphs", options.builds[0].graphs);
  if (numbers.empty()) fail("{} holds no graph", path);
  Profiler profiler(reader, options);
  for (const std::int64_t number : numbers) profiler.add(reader.graph(number));
  return std::move(profiler).finish();
}

}  // namespace einloom::inspect

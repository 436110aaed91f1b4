#include "inspect/runs/search.h"

#include <algorithm>
#include <set>

#include "inspect/replay/layout.h"
#include "inspect/runs/threshold.h"

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;
using Run = std::span<const int>;

/// In nodes. ggml's longest, for choosing experts, has 12.
constexpr std::int64_t longest_fusion = 16;

class Search {
 public:
  Search(const capture::Reader& reader, const capture::GraphRecord& graph, std::vector<bool> right,
         Examiner& examiner, const SearchOptions& options)
      : reader_(reader),
        graph_(graph),
        right_(std::move(right)),
        examiner_(examiner),
        options_(options) {}

  // Each pass leaves out the nodes that an earlier one has blamed.
  Searched run() && {
    bool layout_matters = false;
    for_each_run([&](Run run) { layout_matters |= try_overlaps_alone(run); });
    if (layout_matters) for_each_run([&](Run run) { compare_layouts(run, false); });
    for_each_run([&](Run run) { judge_fused(run); });
    for_each_run([&](Run run) { compare_layouts(run, true); });
    result_.coverage.nodes = std::ssize(replayed_);
    return std::move(result_);
  }

 private:
  const TensorRecord& result_of(int node) const {
    return graph_.tensors[graph_.nodes[node].tensor];
  }

  void note(const std::string& obstacle) {
    if (std::ranges::count(result_.coverage.obstacles, obstacle) == 0)
      result_.coverage.obstacles.push_back(obstacle);
  }

  template <class Visit>
  void for_each_run(Visit visit) {
    for (const std::vector<int>& stretch : stretches()) {
      for (Run rest = stretch; !rest.empty() && !has_hung_;) {
        const int unsafe = find_unsafe_node(cut(reader_, graph_, rest));
        const Run run = unsafe == none ? rest : rest.first(std::max(unsafe, 1));
        rest = rest.subspan(run.size());
        try {
          visit(run);
        } catch (const Unfit& unfit) {
          note(std::string("some nodes could not be replayed together: ") + unfit.what());
        }
      }
    }
  }

  /// Leaves out what does nothing and has no place in a fusion, such as a view of a huge leaf.
  bool is_idle(int node) const {
    const auto is_huge_leaf = [&](int source) {
      return source != none && graph_.tensors[source].op == "NONE" &&
             span_bytes(graph_.tensors[source]) > options_.most_bytes;
    };
    if (computes_nothing(result_of(node)) &&
        std::ranges::any_of(result_of(node).sources, is_huge_leaf))
      return true;
    return graph_.nodes[node].state == capture::NodeState::skipped ||
           result_of(node).op == "NONE" || element_count(result_of(node)) == 0;
  }

  /// The node's own tensor and its sources, if this ggml knows all their types.
  std::vector<int> tensors_of(int node) const {
    std::vector<int> tensors = result_of(node).sources;
    std::erase(tensors, none);
    tensors.push_back(graph_.nodes[node].tensor);
    const auto is_known = [&](int tensor) { return find_type(graph_.tensors[tensor]).has_value(); };
    return std::ranges::all_of(tensors, is_known) ? tensors : std::vector<int>();
  }

  std::vector<std::vector<int>> stretches() {
    std::vector<std::vector<int>> stretches(1);
    std::set<int> owners;
    std::int64_t bytes = 0;
    for (int node = 0; node < std::ssize(graph_.nodes); ++node) {
      if (is_idle(node)) continue;
      const std::vector<int> tensors = tensors_of(node);
      const bool joins = right_[node] && !tensors.empty();
      if (!joins || bytes > options_.most_bytes) {
        if (joins) note("graphs were replayed in several runs, to stay near the limit of --memory");
        // A fusion may begin before the limit and end after it.
        const std::vector<int>& last = stretches.back();
        std::vector<int> repeated(
            last.end() - std::min(joins ? longest_fusion : 0, std::ssize(last)), last.end());
        stretches.push_back(std::move(repeated));
        owners.clear();
        bytes = 0;
      }
      if (!joins) continue;
      stretches.back().push_back(node);
      for (const int tensor : tensors) {
        const int viewed = graph_.tensors[tensor].view_source;
        const int owner = viewed == none ? tensor : viewed;
        if (owners.insert(owner).second) bytes += span_bytes(graph_.tensors[owner]);
      }
    }
    return stretches;
  }

  Excerpt excerpt_of(Run run) const {
    if (options_.on_replay) options_.on_replay(run[0]);
    return cut(reader_, graph_, run);
  }

  std::optional<Case> failing(Run run, Conditions conditions) {
    Excerpt excerpt = excerpt_of(run);
    const std::vector<Failure> failures = examiner_.judge_all(excerpt, conditions);
    if (failures.empty()) return std::nullopt;
    return Case{std::move(excerpt), conditions, failures[0]};
  }

  /// Keeps the shortest run in `run` that fails, the first if there are several. Returns the number
  /// of its last node.
  std::optional<int> narrow(Run run, Conditions conditions) {
    std::optional<Case> shortest;
    const auto fails = [&](Run part) {
      std::optional<Case> found = failing(part, conditions);
      return found && (shortest = std::move(found));
    };
    const auto end = find_threshold(std::ssize(run),
                                    [&](std::int64_t count) { return fails(run.first(count)); });
    if (!end) return std::nullopt;
    find_threshold(*end - 1,
                   [&](std::int64_t count) { return fails(run.first(*end).last(count)); });
    keep(std::move(*shortest));
    return run[*end - 1];
  }

  void keep(Case found) {
    const int node = found.excerpt.origins[found.failure.node];
    if (!right_[node]) return;
    right_[node] = false;
    has_hung_ = found.failure.symptom == Symptom::hang;  // each further one would cost as long
    result_.cases.push_back(std::move(found));
  }

  void judge_fused(Run run) {
    constexpr Conditions fused{.fused = true};
    const Excerpt whole = excerpt_of(run);
    const std::vector<int> computing = whole.computing_nodes();
    if (computing.size() < 2) return;
    const std::vector<Failure> failures = examiner_.judge_all(whole, fused);
    for (const int node : computing) replayed_.insert(run[node]);
    std::int64_t floor = 0;
    for (const Failure& failure : failures) {
      if (failure.node < floor) continue;
      // A crash tells no place. A wrong value most likely comes from the node's neighbours.
      const std::int64_t near = failure.symptom == Symptom::values
                                    ? std::max(floor, failure.node - longest_fusion)
                                    : floor;
      const std::int64_t end = std::min(failure.node + longest_fusion, std::ssize(run));
      std::optional<int> last = narrow(run.subspan(near, end - near), fused);
      if (!last && floor == 0) last = narrow(run, fused);
      if (!last && floor == 0) return keep({whole, fused, failure});
      if (last) floor = std::ranges::upper_bound(run, *last) - run.begin();
      if (has_hung_) return;
    }
  }

  bool layouts_differ(Run run, bool fused) {
    const Excerpt excerpt = excerpt_of(run);
    if (find_overlaps(excerpt).empty()) return false;
    const auto reusing = examiner_.fingerprint(excerpt, {.fused = fused, .reuses_memory = true});
    return !reusing || reusing != examiner_.fingerprint(excerpt, {.fused = fused});
  }

  /// Returns whether the layout changes the unfused run. Most often that is the fault of one node
  /// whose result lies on its own source, and trying each such node costs less than bisecting.
  bool try_overlaps_alone(Run run) {
    if (!layouts_differ(run, false)) return false;
    for (std::size_t i = 0; i < run.size() && !has_hung_; ++i) {
      if (!layouts_differ(run.subspan(i, 1), false)) continue;
      if (std::optional<Case> found = failing(run.subspan(i, 1), {.reuses_memory = true}))
        keep(std::move(*found));
    }
    return true;
  }

  void compare_layouts(Run run, bool fused) {
    if (!layouts_differ(run, fused)) return;
    while (!has_hung_) {
      const auto end = find_threshold(std::ssize(run), [&](std::int64_t count) {
        return layouts_differ(run.first(count), fused);
      });
      if (!end) return;
      const Run head = run.first(*end);
      const std::int64_t length = find_threshold(*end, [&](std::int64_t count) {
                                    return layouts_differ(head.last(count), fused);
                                  }).value_or(*end);
      std::optional<Case> found =
          failing(head.last(length), {.fused = fused, .reuses_memory = true});
      // If they differ by rounding, as when an overlap prevents a fusion, a longer one may still
      // fail.
      run = run.subspan(found ? *end : *end - std::min(length - 1, longest_fusion));
      if (found) keep(std::move(*found));
    }
  }

  const capture::Reader& reader_;
  const capture::GraphRecord& graph_;
  std::vector<bool> right_;
  Examiner& examiner_;
  const SearchOptions& options_;
  Searched result_;
  std::set<int> replayed_;
  bool has_hung_ = false;
};

}  // namespace

Searched search_whole_graph(const capture::Reader& reader, const capture::GraphRecord& graph,
                            const std::vector<bool>& right, Examiner& examiner,
                            const SearchOptions& options) {
  return Search(reader, graph, right, examiner, options).run();
}

}  // namespace einloom::inspect

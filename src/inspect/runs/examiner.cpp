#include "inspect/runs/examiner.h"

#include <algorithm>

#include "inspect/replay/layout.h"

namespace einloom::inspect {
namespace {

using capture::TensorRecord;

/// By node: whether a later one writes over its result.
std::vector<bool> overwritten_nodes(const Excerpt& excerpt, bool reuses_memory) {
  std::vector<bool> covered(excerpt.graph.tensors.size());
  if (reuses_memory) {
    for (const Overlap& overlap : find_overlaps(excerpt)) covered[overlap.covered] = true;
  }
  std::vector<bool> overwritten(excerpt.graph.nodes.size());
  std::vector<std::vector<int>> writers(covered.size());
  for (const int node : excerpt.computing_nodes()) {
    const int owner = excerpt.owner(excerpt.graph.nodes[node].tensor);
    const TensorRecord& own = excerpt.result(node);
    for (const int earlier : writers[owner]) {
      const TensorRecord& other = excerpt.result(earlier);
      if (offset_in_owner(own) < offset_in_owner(other) + span_bytes(other) &&
          offset_in_owner(other) < offset_in_owner(own) + span_bytes(own)) {
        overwritten[earlier] = true;
      }
    }
    overwritten[node] = covered[owner];
    writers[owner].push_back(node);
  }
  return overwritten;
}

/// A changed op may fail for a reason of its own, as by an assertion on its shapes.
bool is_alike(const Failure& a, const Failure& b) {
  if (a.symptom != b.symptom) return false;
  if (a.symptom != Symptom::values) return a.reason == b.reason;
  return b.comparison->unwritten == 0 || a.comparison->unwritten > 0;
}

}  // namespace

std::vector<Failure> Examiner::judge_all(const Excerpt& excerpt, Conditions conditions) {
  // In reused memory, a result that fusion left out looks like whatever lay there before.
  return judge(excerpt, conditions, conditions.reuses_memory && conditions.fused, {});
}

std::vector<Failure> Examiner::judge_outputs(const Excerpt& excerpt, Conditions conditions,
                                             const std::function<void(AuditedNode)>& on_step) {
  return judge(excerpt, conditions, true, on_step);
}

std::vector<Failure> Examiner::judge(const Excerpt& excerpt, Conditions conditions,
                                     bool outputs_only,
                                     const std::function<void(AuditedNode)>& on_step) {
  const std::vector<int> nodes = excerpt.computing_nodes();
  if (nodes.empty()) return {};
  const std::vector<bool> overwritten = overwritten_nodes(excerpt, conditions.reuses_memory);
  const auto result = [&](int node) -> std::optional<Bytes> {
    if (overwritten[node]) return std::nullopt;
    return outputs_only ? read_output(excerpt, node)
                        : device_.read(excerpt.graph.nodes[node].tensor);
  };
  try {
    return audit(excerpt,
                 {.result = result,
                  .devices = device_.run(excerpt, conditions).devices,
                  .has_gaps = conditions.fused || outputs_only,
                  .builds_on_results = !outputs_only},
                 workers_, on_step);
  } catch (const Fault& fault) {
    return {{nodes.back(), fault.symptom, fault.what()}};
  }
}

// Of a sort, a fused choice of experts writes only the view that holds the best.
std::optional<Bytes> Examiner::read_output(const Excerpt& excerpt, int node) {
  const int index = excerpt.graph.nodes[node].tensor;
  if (excerpt.keeps(node)) return device_.read(index);
  if (!sorts(excerpt.result(node).op)) return std::nullopt;
  std::optional<Bytes> shown;
  for (const capture::NodeRecord& other : excerpt.graph.nodes) {
    const TensorRecord& view = excerpt.graph.tensors[other.tensor];
    if (view.view_source != index || (view.flags & GGML_TENSOR_FLAG_OUTPUT) == 0) continue;
    if (!shown) shown.emplace(span_bytes(excerpt.result(node)), poison);
    scatter(view, gather(view, device_.read(other.tensor)),
            std::span(*shown).subspan(view.view_offset));
  }
  return shown;
}

std::optional<capture::Digest> Examiner::fingerprint(const Excerpt& excerpt,
                                                     Conditions conditions) {
  const std::vector<bool> overwritten = overwritten_nodes(excerpt, true);
  std::vector<capture::Digest> digests;
  try {
    device_.run(excerpt, conditions);
    for (const int node : excerpt.computing_nodes()) {
      if (overwritten[node] || !excerpt.keeps(node)) continue;
      const Bytes value = device_.read(excerpt.graph.nodes[node].tensor);
      digests.push_back(capture::digest_of(gather(excerpt.result(node), value)));
    }
  } catch (const Fault&) {
    return std::nullopt;
  }
  return capture::digest_of(std::as_bytes(std::span(digests)));
}

Reaction Examiner::try_instead(Case& known, Excerpt changed) {
  try {
    std::vector<Failure> failures = judge_outputs(changed, known.conditions);
    if (failures.empty()) return Reaction::passes;
    if (!is_alike(failures[0], known.failure)) return Reaction::inconclusive;
    known.excerpt = std::move(changed);
    known.failure = std::move(failures[0]);
    return Reaction::fails_alike;
  } catch (const Unfit&) {
    return Reaction::inconclusive;
  }
}

bool Examiner::passes(const Excerpt& excerpt, Conditions conditions) {
  try {
    return judge_all(excerpt, conditions).empty();
  } catch (const Unfit&) {
    return false;
  }
}

}  // namespace einloom::inspect

#include "inspect/runs/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "base/dtype.h"
#include "inspect/referee/precision.h"
#include "inspect/replay/layout.h"
#include "inspect/runs/changes.h"
#include "inspect/runs/threshold.h"

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;

/// As "input 0" or "the output", with its node if there are several. An input is named by the last
/// node up to `latest` that reads it.
std::string role_of(const Excerpt& excerpt, const std::function<bool(int tensor)>& is_meant,
                    int latest) {
  const std::vector<int> nodes = excerpt.computing_nodes();
  for (const int node : nodes | std::views::reverse) {
    if (node > latest) continue;
    const std::string whose =
        nodes.size() == 1 ? "" : fmt::format(" of node {}", excerpt.origins[node]);
    if (is_meant(excerpt.graph.nodes[node].tensor)) return "the output" + whose;
    const std::vector<int>& sources = excerpt.result(node).sources;
    const auto found = std::ranges::find_if(
        sources, [&](int source) { return source != none && is_meant(source); });
    if (found != sources.end()) return fmt::format("input {}{}", found - sources.begin(), whose);
  }
  return "an earlier tensor";
}

std::string role_of(const Excerpt& excerpt, int tensor) {
  return role_of(excerpt, [&](int other) { return other == tensor; }, INT32_MAX);
}

Cause find_overlap(Case& known, Examiner& examiner) {
  std::vector<Overlap> overlaps = find_overlaps(known.excerpt);
  if (known.failure.symptom == Symptom::hang && overlaps.size() > 1) overlaps.clear();
  for (const Overlap overlap : overlaps | std::views::reverse) {
    if (overlaps.size() > 1 &&
        examiner.try_instead(known, with_only(known.excerpt, overlap)) != Reaction::fails_alike)
      continue;
    const Excerpt& excerpt = known.excerpt;
    const int output = excerpt.graph.nodes[overlap.node].tensor;
    return {"overlap",
            fmt::format(
                "only when {} overlaps {}",
                role_of(
                    excerpt, [&](int tensor) { return tensor == output; }, overlap.node),
                role_of(
                    excerpt, [&](int tensor) { return excerpt.owner(tensor) == overlap.covered; },
                    overlap.node))};
  }
  return {"overlap", fmt::format("only in the recorded memory layout of {}",
                                 nodes_text(known.excerpt.origins))};
}

/// The inputs of floats with their largest magnitudes, the largest first.
std::vector<std::pair<double, int>> magnitudes_of_inputs(const Excerpt& excerpt) {
  std::vector<std::pair<double, int>> magnitudes;
  for (const int node : excerpt.computing_nodes()) {
    const TensorRecord& result = excerpt.result(node);
    for (std::size_t i = 0; i < result.sources.size(); ++i) {
      const int source = result.sources[i];
      if (source == none || ignores_values(result.op, i) || !excerpt.inputs[excerpt.owner(source)])
        continue;
      const View view = excerpt.input(source);
      if (view.lifted_type().dtype != DType::f32) continue;
      double largest = 0;
      constexpr std::int64_t rows_at_once = 256;
      for (std::int64_t row = 0; row < view.size(1); row += rows_at_once) {
        largest = std::max(largest, largest_finite(view.slice(1, row, rows_at_once).decode()));
      }
      magnitudes.emplace_back(largest, source);
    }
  }
  std::ranges::sort(magnitudes, std::greater());
  return magnitudes;
}

/// A bound on the sums that may overflow on their way to a small result.
double largest_sum(const Excerpt& excerpt, const std::vector<std::pair<double, int>>& inputs) {
  const auto [largest, tensor] = inputs[0];
  double factor = 1;
  for (const int node : excerpt.computing_nodes()) {
    const std::string& op = excerpt.result(node).op;
    if (op.ends_with("NORM")) factor = std::max(factor, largest);
    if (multiplies_matrices(op) && inputs.size() > 1) factor = std::max(factor, inputs[1].first);
  }
  const TensorRecord& record = excerpt.graph.tensors[tensor];
  return largest * factor * static_cast<double>(record.ne[0]);
}

// Scaling by a power of two changes no rounding, so a fault that it cures is one of range.
std::optional<Cause> find_overflow(const Case& known, Examiner& examiner) {
  const Excerpt& excerpt = known.excerpt;
  const Comparison& seen = *known.failure.comparison;
  const std::vector<std::pair<double, int>> inputs = magnitudes_of_inputs(excerpt);
  if (inputs.empty()) return std::nullopt;
  const double reach = std::max(inputs[0].first, seen.largest_expected);
  const bool broke_down = !std::isfinite(seen.worst.actual) || seen.worst.actual == 0;
  const double bound = broke_down ? std::max(reach, largest_sum(excerpt, inputs)) : reach;
  if (bound <= largest_f16) return std::nullopt;
  for (const auto& [magnitude, tensor] : inputs) {
    if (!storable_type(*find_type(excerpt.graph.tensors[tensor]))) continue;
    const auto cures = [&, tensor = tensor](std::int64_t power) {
      return examiner.passes(scaled(excerpt, tensor, std::exp2(-power)), known.conditions);
    };
    const auto power = find_threshold(std::ilogb(bound / largest_f16) + 2, cures);
    if (!power) continue;
    const std::string what =
        reach > largest_f16 ? fmt::format("values reach {:.3g},", reach) : "sums can grow";
    return Cause{"f16 overflow",
                 fmt::format("f16 overflow: {} past 65504; it passes with {} scaled by 2^-{}", what,
                             role_of(excerpt, tensor), *power)};
  }
  return std::nullopt;
}

/// Some units of an axis.
struct Window {
  std::int64_t start = 0, units = 0;
};

/// Cuts `window` from both ends in turn for as long as it fails, since a value that triggers the
/// fault may lie anywhere. Returns whether it passes with one unit less at either end.
bool narrow_window(Window& window, const std::function<Reaction(Window)>& react) {
  std::array<bool, 2> passes_shorter{};
  for (int keeps_end = 0, settled_ends = 0; settled_ends < 2; keeps_end = 1 - keeps_end) {
    const auto part = [&](std::int64_t units) {
      return Window{window.start + keeps_end * (window.units - units), units};
    };
    std::int64_t passing = 0;
    const auto least = find_threshold(window.units - 1, [&](std::int64_t units) {
      const Reaction reaction = react(part(units));
      if (reaction == Reaction::passes) passing = units;
      return reaction == Reaction::fails_alike;
    });
    if (least) window = part(*least);
    settled_ends = least ? 1 : settled_ends + 1;
    passes_shorter[keeps_end] = passing == window.units - 1;
  }
  return window.units > 1 && passes_shorter[0] && passes_shorter[1];
}

// Each axis stays as short as it has been made, so that later experiments cost little.
std::vector<Cause> find_sizes(Case known, Examiner& examiner) {
  straighten_inputs(known, examiner);
  std::vector<Cause> causes;
  for (const Axis& axis : axes_of(known.excerpt)) {
    const Excerpt whole = known.excerpt;
    const auto react = [&](Case& changed, Window window) {
      std::optional<Excerpt> part =
          sliced(whole, axis, window.start * axis.unit, window.units * axis.unit);
      return part ? examiner.try_instead(changed, std::move(*part)) : Reaction::inconclusive;
    };
    const std::int64_t all = axis.size / axis.unit;
    Window least{0, all};
    if (!narrow_window(least, [&](Window window) { return react(known, window); })) continue;
    // A size is the cause only if other values of that size fail too.
    const auto passes_from = [&](std::int64_t start) {
      Case other = known;
      return start != least.start && react(other, {start, least.units}) == Reaction::passes;
    };
    const Dimension where = axis.dimensions[0];
    const std::string size = fmt::format("{} {} (ne[{}] of {})", least.units * axis.unit, axis.name,
                                         where.index, role_of(whole, where.tensor));
    if (passes_from(0) || passes_from(all - least.units)) {
      causes.push_back({"values", fmt::format("only on some values: it fails on {}, and passes on "
                                              "as many others",
                                              size)});
    } else {
      causes.push_back({"size", "only from " + size});
    }
  }
  return causes;
}

}  // namespace

std::vector<Cause> find_conditions(Case& known, Examiner& examiner) {
  const auto fails_under = [&](Conditions conditions) {
    try {
      const std::vector<Failure> failures = examiner.judge_all(known.excerpt, conditions);
      if (failures.empty()) return false;
      known.conditions = conditions;
      known.failure = failures[0];
      return true;
    } catch (const Unfit&) {
      return false;
    }
  };
  const std::string nodes = nodes_text(known.excerpt.origins);
  if (known.conditions == Conditions()) return {};
  if (known.failure.symptom != Symptom::hang && !fails_under(known.conditions)) {
    return {{"chance", fmt::format("only in some replays of {}, as with a race", nodes)}};
  }
  if (known.conditions.fused) fails_under({.reuses_memory = known.conditions.reuses_memory});
  if (known.conditions.reuses_memory) fails_under({.fused = known.conditions.fused});

  std::vector<Cause> causes;
  if (known.conditions.fused)
    causes.push_back({"fusion", fmt::format("only when {} are fused", nodes)});
  if (known.conditions.reuses_memory) causes.push_back(find_overlap(known, examiner));
  if (!causes.empty()) return causes;
  if (known.excerpt.origins.size() == 1) return {{"chance", "it passed at first, as with a race"}};
  return {{"own values",
           fmt::format("only on the values that the device itself computes in {}", nodes)}};
}

std::vector<Cause> find_triggers(const Case& known, Examiner& examiner) {
  if (known.failure.symptom == Symptom::hang) return {};
  const std::optional<Comparison>& seen = known.failure.comparison;
  std::vector<Cause> causes;
  if (seen && seen->unwritten > 0) {
    causes.push_back(
        {"unwritten",
         fmt::format("unwritten outputs: {} of {} elements keep what the memory held before",
                     seen->unwritten, seen->elements)});
  } else if (const std::optional<Cause> overflow =
                 seen ? find_overflow(known, examiner) : std::nullopt) {
    return {*overflow};
  }
  const std::vector<Cause> sizes = find_sizes(known, examiner);
  causes.insert(causes.end(), sizes.begin(), sizes.end());
  return causes;
}

void straighten_inputs(Case& known, Examiner& examiner) {
  const std::vector<bool> stand_ins = find_stand_ins(known.excerpt);
  for (int tensor = static_cast<int>(stand_ins.size()) - 1; tensor >= 0; --tensor) {
    if (!stand_ins[tensor]) continue;
    if (std::optional<Excerpt> plain = without_views(known.excerpt, tensor))
      examiner.try_instead(known, std::move(*plain));
  }
}

void describe_failure(const Case& known, Finding& finding) {
  finding.symptom = known.failure.symptom;
  finding.reason = known.failure.reason;
  finding.comparison = known.failure.comparison;
  finding.run = known.excerpt.origins;
  finding.run_ops.clear();
  for (const int node : known.excerpt.computing_nodes())
    finding.run_ops.push_back(op_description(known.excerpt.result(node)));
  finding.conditions = known.conditions;
}

}  // namespace einloom::inspect

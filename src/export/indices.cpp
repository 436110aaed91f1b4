#include "export/indices.h"

#include <algorithm>

#include "base/error.h"

namespace einloom::exporting {
namespace {

using ir::Op;

/// Each element is one of an argument, or 0, plus a number from `low` to `high`.
struct Interval {
  std::optional<int> argument;
  std::int64_t low = 0, high = 0;
  /// Whether both ends occur, and with every element of the argument.
  bool is_tight = true;
  /// The elements repeat a run of this many distinct ones. 0 if that is not known.
  std::int64_t period = 0;
};

using Intervals = std::vector<std::optional<Interval>>;

std::optional<Interval> interval_of_arithmetic(const ir::Node& node, const Intervals& known) {
  if (node.inputs.size() != 2) return {};
  const std::optional<Interval>&first = known[node.inputs[0].node],
        &second = known[node.inputs[1].node];
  if (!first || !second) return {};
  Interval a = *first, b = *second;
  if (a.argument && b.argument) return {};
  Interval result = {.argument = a.argument ? a.argument : b.argument,
                     .is_tight = a.is_tight && b.is_tight && (a.period == 1 || b.period == 1),
                     .period = a.period == 1   ? b.period
                               : b.period == 1 ? a.period
                                               : 0};
  if (node.is(ir::Scalar::add)) {
    result.low = a.low + b.low;
    result.high = a.high + b.high;
  } else if (node.is(ir::Scalar::subtract) && !b.argument) {
    result.low = a.low - b.high;
    result.high = a.high - b.low;
  } else if (node.is(ir::Scalar::multiply) && !result.argument) {
    std::tie(result.low, result.high) =
        std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    if (result.low == result.high) result.period = 1;
  } else {
    return {};
  }
  if (result.low < INT32_MIN || result.high > INT32_MAX) return {};
  return result;
}

/// Whether the result is the whole operand, several times over.
bool only_leading_axes_grow(const Shape& from, const Shape& to) {
  const auto first = std::ranges::find_if(from, [](std::int64_t size) { return size > 1; });
  return std::equal(first, from.end(), to.begin() + (first - from.begin()));
}

std::optional<Interval> interval_of(const ir::Graph& graph, const ir::Node& node,
                                    const Intervals& known) {
  const std::int64_t elements = node.type().elements();
  if (node.type().dtype != DType::i32 || elements == 0) return {};
  std::optional<Interval> x = node.inputs.empty() ? std::nullopt : known[node.inputs[0].node];
  switch (node.op) {
    case Op::input: {
      // The arguments are the first inputs.
      const int index = node.get<ir::InputSlot>().index;
      if (graph.inputs[index].role != ir::Role::argument) return {};
      return Interval{.argument = index, .period = elements == 1 ? 1 : 0};
    }
    case Op::literal: {
      const auto value = static_cast<std::int64_t>(node.get<ir::Literal>().fill.value);
      return Interval{.low = value, .high = value, .period = 1};
    }
    case Op::iota: return Interval{.high = elements - 1, .period = elements};
    case Op::argmax:
    case Op::argsort:
      return Interval{.high = graph.type(node.inputs[0]).shape.back() - 1, .is_tight = false};
    case Op::scalar: return interval_of_arithmetic(node, known);
    case Op::checked_index:
    case Op::reshape: return x;
    case Op::expand:
      if (x && !only_leading_axes_grow(graph.type(node.inputs[0]).shape, node.type().shape))
        x->period = x->period == 1 ? 1 : 0;
      return x;
    case Op::slice:
      if (x && x->period != 1) x->is_tight = false;
      [[fallthrough]];
    case Op::permute:
    case Op::flip:
      if (x && x->period != 1)
        x->period = x->period == graph.type(node.inputs[0]).elements() ? elements : 0;
      return x;
    default: return {};
  }
}

Intervals intervals_of(const ir::Graph& graph) {
  Intervals known;
  known.reserve(graph.nodes.size());
  for (const ir::Node& node : graph.nodes) known.push_back(interval_of(graph, node, known));
  return known;
}

bool is_surely_below(const Interval& x, std::int64_t size, std::span<const ArgumentRange> ranges) {
  if (!x.argument) return x.low >= 0 && x.high < size;
  return std::ranges::any_of(ranges, [&](const ArgumentRange& range) {
    return range.argument == *x.argument && range.lowest + x.low >= 0 &&
           range.highest + x.high < size;
  });
}

}  // namespace

IndexChecks trace_index_checks(Builder& builder, std::vector<Tensor>& outputs) {
  const ir::Graph& graph = builder.graph();
  std::vector<ir::Value> roots = graph.roots();
  for (const Tensor& output : outputs) roots.push_back(builder.value(output));
  const std::vector<bool> needed = ir::needed_by(graph, roots);
  const Intervals intervals = intervals_of(graph);

  IndexChecks checks;
  for (std::size_t id = 0; id < needed.size(); ++id) {
    if (!needed[id] || graph.nodes[id].op != Op::checked_index) continue;
    const ir::Node mark = graph.nodes[id];  // a copy, since the graph grows
    const std::int64_t size = mark.get<ir::Bound>().size;
    const std::optional<Interval>& x = intervals[id];
    if (x && is_surely_below(*x, size, {})) continue;
    if (x && x->is_tight && x->argument) {
      checks.ranges.push_back(
          {*x->argument, -x->low, size - 1 - x->high, size - 1 - x->low, mark.origin});
    } else if (x && x->is_tight) {
      throw Error(
          located(mark.origin, fmt::format("the index {} is out of range for an axis of size {}",
                                           x->low < 0 ? x->low : x->high, size)));
    } else {
      const OriginScope scope(builder, mark.origin);
      const Tensor indices = builder.tensor(mark.inputs[0]);
      const std::int64_t last = std::min<std::int64_t>(size - 1, INT32_MAX);
      outputs.push_back(sum((indices < 0 || indices > last).as(DType::f32)));
      checks.counted_sites.push_back(mark.origin);
    }
  }
  return checks;
}

std::vector<bool> nodes_with_safe_indices(const ir::Graph& graph,
                                          std::span<const ArgumentRange> ranges) {
  const Intervals intervals = intervals_of(graph);
  std::vector<bool> safe(graph.nodes.size());
  for (std::size_t id = 0; id < safe.size(); ++id) {
    const ir::Node& node = graph.nodes[id];
    if (node.op != Op::gather && node.op != Op::scatter) continue;
    const std::optional<Interval>& x = intervals[node.inputs[1].node];
    if (!x || !is_surely_below(*x, graph.type(node.inputs[0]).shape[1], ranges)) continue;
    const std::int64_t count = graph.type(node.inputs[1]).shape[1];
    safe[id] = node.op == Op::gather || count == 1 || x->period == count;
  }
  return safe;
}

}  // namespace einloom::exporting

#include <fmt/format.h>

#include <algorithm>

#include "base/shape.h"
#include "notation/diagnosis.h"
#include "notation/draft.h"
#include "notation/equations.h"

namespace einloom::notation {
namespace {

// Axes of size 1 carry no data and may be dropped.
void check_reaches(const Call& call, const Solution& solution, const AxisIds& from,
                   const AxisIds& to, std::optional<std::size_t> piece = std::nullopt) {
  AxisIds dropped;
  for (const AxisId id : from) {
    const Axis& axis = solution.axes[id];
    if (axis.bracketed || axis.size == 1 || contains(to, id) || contains(dropped, id)) continue;
    dropped.push_back(id);
  }
  if (dropped.empty()) return;
  const std::string names = name_axes(solution, dropped);
  const Family family = call.signature.family;
  const bool reduces = family == Family::reduction || family == Family::contraction;
  fail(call, Fault::semantic,
       piece ? fmt::format("the {0} output lacks {1} of the {0} input; each part of a "
                           "concatenation counts as an operand",
                           ordinal(*piece), names)
             : fmt::format("the output lacks {}; {}", names,
                           reduces ? "put what is to be summed over or reduced in brackets"
                                   : "only axes of size 1 may be left out"),
       spans_of(solution, dropped));
}

std::int64_t count_pieces(const std::vector<Layout>& layouts, std::size_t axis_count) {
  const Values ones(axis_count, 1);
  std::int64_t total = 0;
  for (const Layout& layout : layouts) {
    std::int64_t pieces = 1;
    for (const Dimension& dimension : layout) {
      pieces = saturating_multiply(pieces, evaluate(dimension, ones));
    }
    total = saturating_add(total, pieces);
  }
  return total;
}

void check_pieces(const Call& call, const Solution& solution) {
  const std::int64_t taken = count_pieces(solution.inputs, solution.axes.size());
  const std::int64_t given = count_pieces(solution.outputs, solution.axes.size());
  if (std::max(taken, given) > max_pieces) {
    fail(call, Fault::size, fmt::format("the concatenations make more than {} pieces", max_pieces));
  }
  if (taken != given) {
    fail(call, Fault::semantic,
         fmt::format("the inputs make {} but the outputs {}; each operand is one, or one for each "
                     "part of its concatenations",
                     counted(taken, "piece", "pieces"), given));
  }
  const std::vector<AxisIds> from = pieces_of(solution.inputs);
  const std::vector<AxisIds> to = pieces_of(solution.outputs);
  for (std::size_t i = 0; i < from.size(); ++i) {
    check_reaches(call, solution, from[i], to[i], taken > 1 ? std::optional(i) : std::nullopt);
  }
}

void check_contracted_twice(const Call& call, const Solution& solution) {
  std::vector<int> uses(solution.axes.size());
  for (const Layout& input : solution.inputs) {
    for (const AxisId id : solution.bracketed_in(input)) ++uses[id];
  }
  for (AxisId id = 0; id < uses.size(); ++id) {
    if (uses[id] == 0 || uses[id] == 2) continue;
    fail(call, Fault::semantic,
         fmt::format("axis {} is contracted in {}, but must be in exactly two; einsum takes any "
                     "number",
                     solution.axes[id].name, counted(uses[id], "input", "inputs")),
         spans_of(solution, {id}));
  }
}

void check_one_bracketed(const Call& call, const Solution& solution) {
  const AxisIds bracketed = solution.bracketed_in(solution.inputs[0]);
  if (bracketed.size() == 1) return;
  fail(call, Fault::semantic,
       fmt::format("the operation works along exactly one bracketed axis, but there are {}",
                   bracketed.size()),
       spans_of(solution, bracketed));
}

void check_coordinates_apart(const Call& call, const Solution& solution) {
  const AxisIds indexed = solution.bracketed_in(solution.inputs[0]);
  for (std::size_t i = 1; i < solution.inputs.size(); ++i) {
    for (const AxisId id : solution.bracketed_in(solution.inputs[i])) {
      if (!contains(indexed, id)) continue;
      fail(call, Fault::semantic,
           fmt::format("axis {} cannot both be updated and hold coordinates",
                       solution.axes[id].name),
           spans_of(solution, {id}));
    }
  }
}

// The number of axes in the piece that has the most.
int most_axes(const Layout& parts, bool are_alternatives) {
  int count = 0;
  for (const Dimension& part : parts) {
    const bool is_axis = part.kind == Dimension::Kind::axis;
    const int own = is_axis ? 1 : most_axes(part.parts, part.kind == Dimension::Kind::sum);
    count = are_alternatives ? std::max(count, own) : count + own;
  }
  return count;
}

// Lowering opens every group, so the axes of an operand must fit a tensor.
void check_axis_count(const Call& call, const Layout& layout) {
  const int count = most_axes(layout, false);
  if (count <= max_rank) return;
  fail(call, Fault::rank, fmt::format("an operand has {} axes; the limit is {}", count, max_rank),
       {layout.front().span, layout.back().span});
}

}  // namespace

void check_solution(const Call& call, const Solution& solution) {
  const Family family = call.signature.family;
  if (is_query(family)) return;
  for (const Layout& input : solution.inputs) check_axis_count(call, input);
  for (const Layout& output : solution.outputs) check_axis_count(call, output);
  if (family == Family::rearrangement) return check_pieces(call, solution);

  // An update loops over the axes of its coordinates and values without keeping them.
  const std::size_t kept_inputs = family == Family::update ? 1 : solution.inputs.size();
  for (const Layout& output : solution.outputs) {
    const AxisIds kept = axes_of(output);
    for (std::size_t i = 0; i < kept_inputs; ++i) {
      check_reaches(call, solution, axes_of(solution.inputs[i]), kept);
    }
  }
  if (family == Family::contraction) check_contracted_twice(call, solution);
  if (family == Family::update) check_coordinates_apart(call, solution);
  if (family == Family::ordering || family == Family::classification) {
    check_one_bracketed(call, solution);
  }
}

}  // namespace einloom::notation

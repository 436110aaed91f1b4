#include "notation/solve.h"

#include <algorithm>

#include "notation/draft.h"

namespace einloom::notation {
namespace {

Expression read(const Call& call) {
  Expression expression = parse(call);
  apply_family_rules(call, expression);
  return expression;
}

// `[a a]` is a square, not a diagonal: its second `a` becomes another axis of the same size.
// `twins` holds, for each axis, the one that stands for its next repeat.
void separate_repeats(Layout& layout, AxisIds& seen, AxisIds& twins, std::vector<Axis>& axes) {
  for (Dimension& dimension : layout) {
    separate_repeats(dimension.parts, seen, twins, axes);
    if (dimension.kind != Dimension::Kind::axis || !axes[dimension.axis].bracketed) continue;
    while (contains(seen, dimension.axis)) {
      twins.resize(axes.size());
      if (twins[dimension.axis] == 0) {
        twins[dimension.axis] = static_cast<AxisId>(axes.size());
        axes.push_back(Axis(axes[dimension.axis]));
      }
      dimension.axis = twins[dimension.axis];
    }
    seen.push_back(dimension.axis);
  }
}

void separate_repeats(Solution& solution) {
  AxisIds seen;
  AxisIds twins;
  for (auto* side : {&solution.inputs, &solution.outputs}) {
    for (Layout& layout : *side) {
      seen.clear();
      separate_repeats(layout, seen, twins, solution.axes);
    }
  }
}

}  // namespace

Solution solve(const Call& call) {
  const Expression expression = read(call);
  Draft draft = expand_ellipses(call, expression);
  fuse_neighbours(call, draft);
  solve_sizes(call, expression, draft);
  check_solution(call, draft.solution);
  separate_repeats(draft.solution);
  return std::move(draft.solution);
}

std::vector<Size> solve_axes(const Call& call) {
  const Expression expression = read(call);
  Draft draft = expand_ellipses(call, expression);
  solve_sizes(call, expression, draft);

  std::vector<Size> sizes;
  for (int id = 0; id < expression.symbols.size(); ++id) {
    const Symbol& symbol = expression.symbols[id];
    if (symbol.number || symbol.text == "...") continue;
    Size size{std::string(symbol.text), draft.symbol_lengths[id]};
    // The repetitions of a symbol became axes in row-major order.
    for (AxisId axis = 0; axis < draft.facts.size(); ++axis) {
      if (draft.facts[axis].symbol == id) size.values.push_back(draft.solution.axes[axis].size);
    }
    if (!size.values.empty()) sizes.push_back(std::move(size));
  }
  std::ranges::sort(sizes, {}, &Size::name);
  return sizes;
}

}  // namespace einloom::notation

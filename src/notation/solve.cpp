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

}  // namespace

Solution solve(const Call& call) {
  const Expression expression = read(call);
  Draft draft = expand_ellipses(call, expression);
  fuse_neighbours(call, draft);
  solve_sizes(call, expression, draft);
  check_solution(call, draft.solution);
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

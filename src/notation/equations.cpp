#include "notation/equations.h"

#include <algorithm>
#include <optional>

#include "base/random.h"

namespace einloom::notation {
namespace {

constexpr std::int64_t ceiling = std::int64_t{1} << 61;
constexpr std::int64_t search_budget = 4'000'000;  // visits to parts of formulas

void collect_unknowns(const Dimension& formula, const Values& values, AxisIds& found) {
  const bool is_unknown = formula.kind == Dimension::Kind::axis && values[formula.axis] == unknown;
  if (is_unknown && !contains(found, formula.axis)) found.push_back(formula.axis);
  for (const Dimension& part : formula.parts) collect_unknowns(part, values, found);
}

std::int64_t count_parts(const Dimension& formula) {
  std::int64_t count = 1;
  for (const Dimension& part : formula.parts) count += count_parts(part);
  return count;
}

// No formula falls as a variable grows, so bisection finds the value. It stays unknown where a
// factor of zero makes it irrelevant.
bool solve_for(AxisId variable, const Equation& equation, std::int64_t smallest, Values& values) {
  const auto at = [&](std::int64_t value) {
    values[variable] = value;
    return evaluate(*equation.formula, values);
  };
  std::int64_t high = std::max(equation.total, smallest);
  std::int64_t low = equation.formula->kind == Dimension::Kind::axis ? high : smallest;
  while (low < high) {
    const std::int64_t middle = low + (high - low) / 2;
    if (at(middle) < equation.total) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const bool holds = at(low) == equation.total;
  values[variable] = holds && at(low + 1) != equation.total ? low : unknown;
  return holds;
}

// Solves and removes the `open` equations with at most one unknown, until none is left. Returns
// one that cannot hold, if there is any.
std::optional<std::size_t> substitute(const std::vector<Equation>& equations,
                                      std::vector<std::size_t>& open, std::int64_t smallest,
                                      Values& values) {
  AxisIds unknowns;
  for (std::size_t before = 0; before != open.size();) {
    before = open.size();
    std::size_t kept = 0;
    for (const std::size_t index : open) {
      const Equation& equation = equations[index];
      unknowns.clear();
      collect_unknowns(*equation.formula, values, unknowns);
      if (unknowns.size() > 1) {
        open[kept++] = index;
      } else if (unknowns.empty() ? evaluate(*equation.formula, values) != equation.total
                                  : !solve_for(unknowns[0], equation, smallest, values)) {
        return index;
      }
    }
    open.resize(kept);
  }
  return std::nullopt;
}

// The formula's value modulo 2^64 at an arbitrary point, which tells different formulas apart
// however they are written.
std::uint64_t fingerprint(const Dimension& formula, const Values& values) {
  if (formula.kind == Dimension::Kind::axis) {
    const std::int64_t value = values[formula.axis];
    return value == unknown ? scramble(formula.axis) | 1U : value;
  }
  const bool is_sum = formula.kind == Dimension::Kind::sum;
  std::uint64_t result = is_sum ? 0 : 1;
  for (const Dimension& part : formula.parts) {
    result = is_sum ? result + fingerprint(part, values) : result * fingerprint(part, values);
  }
  return result;
}

std::size_t count_distinct(const std::vector<Equation>& equations, const Values& values) {
  std::vector<std::uint64_t> residues;
  residues.reserve(equations.size());
  for (const auto& [formula, total] : equations) {
    residues.push_back(fingerprint(*formula, values) - total);
  }
  std::ranges::sort(residues);
  return std::unique(residues.begin(), residues.end()) - residues.begin();
}

// Halves a box of candidates again and again, and drops each half in which an equation's total
// lies outside its values at the two extreme corners.
class Search {
 public:
  Search(const std::vector<Equation>& equations, const AxisIds& unknowns, std::int64_t smallest,
         const Values& values)
      : equations_(equations), unknowns_(unknowns), low_(values), high_(values) {
    std::int64_t largest = smallest + 1;
    for (const Equation& equation : equations) {
      largest = std::max(largest, equation.total);
      step_cost_ += count_parts(*equation.formula) * static_cast<std::int64_t>(unknowns.size());
    }
    for (const AxisId variable : unknowns) {
      low_[variable] = smallest;
      high_[variable] = largest;
    }
  }

  Verdict::Kind run(Values& values) {
    explore();
    if (solutions_ > 1) return Verdict::Kind::many_solutions;
    if (spent_ > search_budget) return Verdict::Kind::too_entangled;
    if (solutions_ == 0) return Verdict::Kind::no_solution;
    values = solution_;
    return Verdict::Kind::solved;
  }

 private:
  void explore() {
    spent_ += step_cost_;
    if (solutions_ > 1 || spent_ > search_budget || !box_is_feasible()) return;
    const std::optional<AxisId> variable = most_influential();
    if (!variable) {
      ++solutions_;
      solution_ = low_;
      return;
    }
    const std::int64_t low = low_[*variable];
    const std::int64_t high = high_[*variable];
    const std::int64_t middle = low + (high - low) / 2;
    high_[*variable] = middle;
    explore();
    high_[*variable] = high;
    low_[*variable] = middle + 1;
    explore();
    low_[*variable] = low;
  }

  bool box_is_feasible() const {
    return std::ranges::all_of(equations_, [&](const Equation& equation) {
      return evaluate(*equation.formula, low_) <= equation.total &&
             equation.total <= evaluate(*equation.formula, high_);
    });
  }

  // The variable whose range moves some formula by the largest factor.
  std::optional<AxisId> most_influential() {
    std::optional<AxisId> best;
    std::pair<double, std::int64_t> best_score{0, 0};
    for (const AxisId variable : unknowns_) {
      const std::int64_t width = high_[variable] - low_[variable];
      if (width == 0) continue;
      const std::pair score{influence(variable), width};
      if (score > best_score) {
        best = variable;
        best_score = score;
      }
    }
    return best;
  }

  double influence(AxisId variable) {
    double largest = 1;
    for (const Equation& equation : equations_) {
      const auto top = static_cast<double>(evaluate(*equation.formula, high_) + 1);
      std::swap(low_[variable], high_[variable]);
      const auto lowered = static_cast<double>(evaluate(*equation.formula, high_) + 1);
      std::swap(low_[variable], high_[variable]);
      largest = std::max(largest, top / lowered);
    }
    return largest;
  }

  const std::vector<Equation>& equations_;
  const AxisIds& unknowns_;
  Values low_;
  Values high_;
  Values solution_;
  int solutions_ = 0;
  std::int64_t step_cost_ = 0;
  std::int64_t spent_ = 0;
};

}  // namespace

std::int64_t saturating_add(std::int64_t a, std::int64_t b) {
  return std::min(std::min(a, ceiling) + std::min(b, ceiling), ceiling);
}

std::int64_t saturating_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? ceiling : std::min(product, ceiling);
}

std::int64_t evaluate(const Dimension& formula, const Values& values) {
  if (formula.kind == Dimension::Kind::axis) return values[formula.axis];
  const bool is_sum = formula.kind == Dimension::Kind::sum;
  std::int64_t result = is_sum ? 0 : 1;
  for (const Dimension& part : formula.parts) {
    const std::int64_t value = evaluate(part, values);
    result = is_sum ? saturating_add(result, value) : saturating_multiply(result, value);
  }
  return result;
}

Verdict solve_equations(const std::vector<Equation>& equations, std::int64_t smallest,
                        Values& values) {
  std::vector<std::size_t> open(equations.size());
  for (std::size_t i = 0; i < open.size(); ++i) open[i] = i;
  if (const auto broken = substitute(equations, open, smallest, values)) {
    return {Verdict::Kind::contradiction, *broken};
  }
  if (open.empty()) return {};

  std::vector<Equation> coupled;
  AxisIds unknowns;
  for (const std::size_t index : open) {
    coupled.push_back(equations[index]);
    collect_unknowns(*equations[index].formula, values, unknowns);
  }
  if (count_distinct(coupled, values) < unknowns.size())
    return {Verdict::Kind::many_solutions, open[0]};
  return {Search(coupled, unknowns, smallest, values).run(values), open[0]};
}

}  // namespace einloom::notation

#include "notation/lengths.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/shape.h"
#include "notation/diagnosis.h"

namespace einloom::notation {
namespace {

class LengthSolver {
 public:
  LengthSolver(const Call& call, const Expression& expression)
      : call_(call),
        expression_(expression),
        leader_(expression.ellipsis_count),
        values_(expression.ellipsis_count, unknown),
        enclosing_(expression.symbols.size()),
        seen_(expression.symbols.size()) {
    std::iota(leader_.begin(), leader_.end(), 0);
  }

  Lengths run() {
    std::vector<int> around;
    for (const Terms& input : expression_.inputs) link_ellipses(input, around);
    for (const Terms& output : expression_.outputs) link_ellipses(output, around);
    for (const Size& size : call_.sizes) apply_list(size);
    apply_ranks();
    for (int id = 0; id < values_.size(); ++id) values_[id] = values_[leader_of(id)];
    return {std::move(values_), std::move(enclosing_)};
  }

 private:
  // Ellipses that share a symbol have one length, which is kept at their leader.
  void link_ellipses(const Terms& terms, std::vector<int>& around) {
    for (const Term& term : terms) {
      if (term.kind == Term::Kind::symbol) link_symbol(term.id, around);
      if (term.kind == Term::Kind::ellipsis) around.push_back(term.id);
      link_ellipses(term.children, around);
      if (term.kind == Term::Kind::ellipsis) around.pop_back();
    }
  }

  void link_symbol(int id, const std::vector<int>& around) {
    if (!seen_[id]) enclosing_[id] = around;
    seen_[id] = true;
    if (enclosing_[id].size() != around.size()) {
      reject_symbol(
          id, fmt::format("is under {} in one place but {} in another",
                          counted(enclosing_[id].size(), "ellipsis", "ellipses"), around.size()));
    }
    for (std::size_t i = 0; i < around.size(); ++i) {
      leader_[leader_of(around[i])] = leader_of(enclosing_[id][i]);
    }
  }

  int leader_of(int ellipsis) const {
    while (leader_[ellipsis] != ellipsis) ellipsis = leader_[ellipsis];
    return ellipsis;
  }

  void apply_list(const Size& size) {
    const auto symbol = std::ranges::find(expression_.symbols, size.name, &Symbol::text);
    if (symbol == expression_.symbols.end() || symbol->number) return;
    const int id = static_cast<int>(symbol - expression_.symbols.begin());
    const std::vector<int>& around = enclosing_[id];
    if (size.lengths.size() > around.size()) {
      reject_symbol(id, around.empty() ? "is given a list of sizes, but is under no ellipsis"
                                       : "is given lists nested deeper than its ellipses");
    }
    if (checked_product(size.lengths) != static_cast<std::int64_t>(size.values.size())) {
      reject_symbol(id, "is given lists of different lengths");
    }
    for (std::size_t i = 0; i < size.lengths.size(); ++i) {
      std::int64_t& length = values_[leader_of(around[around.size() - size.lengths.size() + i])];
      if (length != unknown && length != size.lengths[i]) {
        reject_symbol(id, fmt::format("is given a list of length {}, but another list makes its "
                                      "ellipsis repeat {} times",
                                      size.lengths[i], length));
      }
      length = size.lengths[i];
    }
  }

  void apply_ranks() {
    std::vector<Dimension> formulas;
    std::vector<Equation> equations;
    std::vector<std::size_t> input_of;
    formulas.reserve(call_.shapes.size());  // equations point into it
    for (std::size_t i = 0; i < call_.shapes.size(); ++i) {
      if (!call_.shapes[i]) continue;
      formulas.push_back(rank_formula(expression_.inputs[i]));
      equations.push_back({&formulas.back(), static_cast<std::int64_t>(call_.shapes[i]->size())});
      input_of.push_back(i);
    }
    const Verdict verdict = solve_equations(equations, 0, values_);
    if (verdict.kind == Verdict::Kind::solved) return;
    reject_ranks(verdict.kind, input_of[verdict.equation], formulas[verdict.equation]);
  }

  // The number of dimensions that `terms` stand for. An empty product counts one.
  Dimension rank_formula(const Terms& terms) const {
    Dimension sum{Dimension::Kind::sum};
    sum.parts.reserve(terms.size());
    for (const Term& term : terms) {
      Dimension& count = sum.parts.emplace_back(Dimension{Dimension::Kind::product});
      if (term.kind == Term::Kind::brackets) count = rank_formula(term.children);
      if (term.kind == Term::Kind::ellipsis) {
        count.parts = {{Dimension::Kind::axis, leader_of(term.id)}, rank_formula(term.children)};
      }
    }
    return sum;
  }

  [[noreturn]] void reject_ranks(Verdict::Kind kind, std::size_t input,
                                 const Dimension& formula) const {
    const Terms& terms = expression_.inputs[input];
    std::vector<Span> spans;
    for (const Term& term : terms) {
      if (kind == Verdict::Kind::contradiction) spans.push_back(term.span);
    }
    for_each_term(terms, Term::Kind::ellipsis,
                  [&](const Term& term) { spans.push_back(term.span); });
    fail(call_, Fault::rank, describe(kind, input, formula), spans);
  }

  std::string describe(Verdict::Kind kind, std::size_t input, const Dimension& formula) const {
    if (kind == Verdict::Kind::no_solution) return "no lengths of the ellipses fit all the inputs";
    if (kind != Verdict::Kind::contradiction) {
      return "the ranks do not tell how long each ellipsis is; give a list of sizes for one, as in "
             "axis(\"s\", {2, 2})";
    }
    const std::string found =
        fmt::format("the {} input has {}", ordinal(input),
                    counted(call_.shapes[input]->size(), "dimension", "dimensions"));
    const auto is_known = [&](AxisId id) { return values_[id] != unknown; };
    if (!std::ranges::all_of(axes_of(formula.parts), is_known)) {
      return found + ", which no length of the ellipsis gives";
    }
    return fmt::format("{}, but its expression has {}", found, evaluate(formula, values_));
  }

  [[noreturn]] void reject_symbol(int id, const std::string& complaint) const {
    fail(call_, Fault::rank, fmt::format("axis {} {}", expression_.symbols[id].text, complaint),
         spans_of(expression_, id));
  }

  const Call& call_;
  const Expression& expression_;
  std::vector<int> leader_;
  Values values_;
  std::vector<std::vector<int>> enclosing_;
  std::vector<bool> seen_;
};

}  // namespace

Lengths solve_lengths(const Call& call, const Expression& expression) {
  return LengthSolver(call, expression).run();
}

}  // namespace einloom::notation

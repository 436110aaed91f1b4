#include <fmt/format.h>

#include <algorithm>

#include "base/shape.h"
#include "notation/diagnosis.h"
#include "notation/draft.h"
#include "notation/equations.h"

namespace einloom::notation {
namespace {

class SizeSolver {
 public:
  SizeSolver(const Call& call, const Expression& expression, Draft& draft)
      : call_(call),
        expression_(expression),
        draft_(draft),
        solution_(draft.solution),
        values_(draft.facts.size(), unknown) {}

  void run() {
    count_coordinates();
    apply_numbers_and_parameters();
    // Plain axes go first, so that a mismatch between two of them is reported as such.
    add_dimensions(true);
    add_dimensions(false);
    if (coordinates_) equations_.push_back({&*coordinates_, coordinate_total_});
    const Verdict verdict = solve_equations(equations_, has_empty_axis_ ? 0 : 1, values_);
    if (verdict.kind == Verdict::Kind::contradiction) reject_equation(verdict.equation);
    check_all_known(verdict.kind);
    const auto is_empty = [&](AxisId id) { return values_[id] == 0; };
    if (coordinates_ && std::ranges::any_of(axes_of(coordinates_->parts), is_empty))
      reject_coordinates(Fault::size, "0 in an operand");
    for (const Layout& input : solution_.inputs) check_operand(input);
    for (const Layout& output : solution_.outputs) check_operand(output);
    for (AxisId id = 0; id < values_.size(); ++id) solution_.axes[id].size = values_[id];
  }

 private:
  struct Source {
    std::size_t input;
    std::size_t dimension;
  };

  // Coordinates address the bracketed axes of the first input, one each.
  void count_coordinates() {
    const Family family = call_.signature.family;
    if (family != Family::lookup && family != Family::update && family != Family::position) return;
    coordinates_ = Dimension{Dimension::Kind::sum};
    if (family == Family::position) {
      add_coordinates(solution_.outputs[0]);
    } else {
      const std::size_t end = solution_.inputs.size() - (family == Family::update ? 1 : 0);
      for (std::size_t i = 1; i < end; ++i) add_coordinates(solution_.inputs[i]);
    }
    coordinate_total_ = std::ssize(solution_.bracketed_in(solution_.inputs[0]));
    Values numbers(values_.size());
    for (const AxisId id : axes_of(coordinates_->parts)) {
      if (!draft_.facts[id].is_number) return;
      numbers[id] = draft_.facts[id].smallest;
    }
    if (evaluate(*coordinates_, numbers) != coordinate_total_) {
      reject_coordinates(Fault::semantic, std::to_string(evaluate(*coordinates_, numbers)));
    }
  }

  void add_coordinates(const Layout& layout) {
    const AxisIds bracketed = solution_.bracketed_in(layout);
    if (bracketed.size() > 1) {
      fail(call_, Fault::semantic, "coordinates lie along at most one bracketed axis",
           spans_of(solution_, bracketed));
    }
    coordinates_->parts.push_back(bracketed.empty()
                                      ? Dimension{Dimension::Kind::product}
                                      : Dimension{Dimension::Kind::axis, bracketed[0]});
  }

  [[noreturn]] void reject_coordinates(Fault fault, const std::string& found) const {
    AxisIds involved = solution_.bracketed_in(solution_.inputs[0]);
    for (const AxisId id : axes_of(coordinates_->parts)) involved.push_back(id);
    fail(call_, fault,
         fmt::format("the first input has {} in brackets, but the number of coordinates is {}",
                     counted(coordinate_total_, "axis", "axes"), found),
         spans_of(solution_, involved));
  }

  void apply_numbers_and_parameters() {
    for (AxisId id = 0; id < values_.size(); ++id) {
      const AxisFacts& facts = draft_.facts[id];
      if (facts.is_number) give(id, facts.smallest);
      if (!facts.has_parameter) continue;
      for (const Size& size : call_.sizes) {
        if (size.name == expression_.symbols[facts.symbol].text) give(id, pick(size, facts));
      }
    }
  }

  static std::int64_t pick(const Size& size, const AxisFacts& facts) {
    const std::size_t skipped = facts.position.size() - size.lengths.size();
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < size.lengths.size(); ++i) {
      offset = offset * size.lengths[i] + facts.position[skipped + i];
    }
    return size.values[offset];
  }

  void give(AxisId id, std::int64_t size) {
    if (size < 0) reject_axis(id, fmt::format("has size {}, but sizes cannot be negative", size));
    if (size == 0 && draft_.facts[id].is_number)
      reject_axis(id, "has size 0, but a number in an expression must be positive");
    has_empty_axis_ |= size == 0;
    if (size > max_elements) reject_axis(id, fmt::format("is over the limit of {}", max_elements));
    if (values_[id] != unknown && values_[id] != size) {
      reject_axis(id, fmt::format("is given as both {} and {}", values_[id], size));
    }
    values_[id] = size;
  }

  void add_dimensions(bool plain) {
    for (std::size_t input = 0; input < call_.shapes.size(); ++input) {
      if (!call_.shapes[input]) continue;
      for (std::size_t i = 0; i < solution_.inputs[input].size(); ++i) {
        const Dimension& dimension = solution_.inputs[input][i];
        if ((dimension.kind == Dimension::Kind::axis) != plain) continue;
        const std::int64_t size = (*call_.shapes[input])[i];
        if (size < 0 || size > max_elements) {
          fail(call_, Fault::size,
               fmt::format("the {} input has a dimension of size {}, but sizes go from 0 to {}",
                           ordinal(input), size, max_elements),
               {dimension.span});
        }
        has_empty_axis_ |= size == 0;
        equations_.push_back({&dimension, size});
        sources_.push_back({input, i});
      }
    }
  }

  [[noreturn]] void reject_equation(std::size_t index) const {
    if (index == sources_.size()) reject_coordinates(Fault::size, "different");
    const auto& [formula, total] = equations_[index];
    if (formula->kind == Dimension::Kind::axis) reject_mismatch(index);
    AxisIds ids = axes_of(formula->parts);
    std::string known;
    for (auto id = ids.begin(); id != ids.end(); ++id) {
      if (values_[*id] == unknown || draft_.facts[*id].is_number) continue;
      if (std::find(ids.begin(), id, *id) != id) continue;
      known += fmt::format("{} {}={}", known.empty() ? " with" : ",", solution_.axes[*id].name,
                           values_[*id]);
    }
    fail(call_, Fault::size,
         fmt::format("the {} dimension of the {} input is {}, which {} cannot make{}",
                     ordinal(sources_[index].dimension), ordinal(sources_[index].input), total,
                     text_at(call_, formula->span), known),
         {formula->span});
  }

  [[noreturn]] void reject_mismatch(std::size_t index) const {
    const auto& [formula, total] = equations_[index];
    const AxisId id = formula->axis;
    const std::string later = ordinal(sources_[index].input);
    if (draft_.facts[id].is_number || draft_.facts[id].has_parameter) {
      reject_axis(
          id, fmt::format("is given as {} but is {} in the {} input", values_[id], total, later));
    }
    std::size_t first = 0;
    while (equations_[first].formula->axis != id) ++first;
    const bool same_input = sources_[first].input == sources_[index].input;
    fail(call_, Fault::size,
         fmt::format("axis {} is {} in the {} input but {} {}", solution_.axes[id].name,
                     values_[id], ordinal(sources_[first].input), total,
                     same_input ? "later in it" : "in the " + later),
         {equations_[first].formula->span, formula->span});
  }

  void check_all_known(Verdict::Kind kind) const {
    AxisIds open;
    const auto note = [&](const Dimension& leaf) {
      if (values_[leaf.axis] == unknown && !contains(open, leaf.axis)) open.push_back(leaf.axis);
    };
    for (const Layout& input : solution_.inputs) for_each_axis(input, note);
    for (const Layout& output : solution_.outputs) for_each_axis(output, note);
    if (open.empty()) return;
    const std::string names = name_axes(solution_, open);
    const std::string message =
        kind == Verdict::Kind::no_solution
            ? fmt::format("no sizes of {} fit all the inputs", names)
            : fmt::format("{} the size of {}; give {}, as in axis(\"{}\", 4)",
                          kind == Verdict::Kind::too_entangled ? "it takes too long to find"
                                                               : "the shapes do not tell",
                          names, open.size() == 1 ? "it" : "one", example_name(open));
    fail(call_, Fault::size, message, spans_of(solution_, open));
  }

  std::string_view example_name(const AxisIds& open) const {
    for (const AxisId id : open) {
      const int symbol = draft_.facts[id].symbol;
      if (symbol >= 0) return expression_.symbols[symbol].text;
    }
    return "name";
  }

  void check_operand(const Layout& layout) const {
    for_each_axis(layout, [&](const Dimension& leaf) { check_axis(leaf.axis); });
    std::int64_t elements = 1;
    for (const Dimension& dimension : layout) {
      elements = saturating_multiply(elements, evaluate(dimension, values_));
      if (elements > max_elements) {
        fail(call_, Fault::size, fmt::format("an operand has more than {} elements", max_elements),
             {dimension.span});
      }
    }
  }

  void check_axis(AxisId id) const {
    const AxisFacts& facts = draft_.facts[id];
    if (values_[id] % facts.divisor != 0) {
      reject_axis(id, fmt::format("is {}, which is no multiple of {}", values_[id], facts.divisor));
    }
    const bool is_product = facts.smallest == facts.divisor;  // a fused sum needs more
    if (values_[id] < facts.smallest && !(values_[id] == 0 && is_product)) {
      reject_axis(id, fmt::format("is {}, but needs at least {}", values_[id], facts.smallest));
    }
    const bool lists_axes = call_.signature.family == Family::axis_query;
    if (facts.is_partly_bracketed || (facts.is_unexpanded && lists_axes)) {
      fail_for_unknown_length(call_, spans_of(solution_, {id}));
    }
  }

  [[noreturn]] void reject_axis(AxisId id, const std::string& complaint) const {
    fail(call_, Fault::size, fmt::format("axis {} {}", solution_.axes[id].name, complaint),
         spans_of(solution_, {id}));
  }

  const Call& call_;
  const Expression& expression_;
  const Draft& draft_;
  Solution& solution_;
  Values values_;
  std::vector<Equation> equations_;
  std::vector<Source> sources_;  // of each equation but the one on coordinates
  std::optional<Dimension> coordinates_;
  std::int64_t coordinate_total_ = 0;
  // Only then may an axis that is solved for be empty. Otherwise `(a + b)` with too large an `a`
  // would pass.
  bool has_empty_axis_ = false;
};

}  // namespace

void solve_sizes(const Call& call, const Expression& expression, Draft& draft) {
  SizeSolver(call, expression, draft).run();
}

}  // namespace einloom::notation

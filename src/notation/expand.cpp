#include <fmt/format.h>

#include <algorithm>

#include "base/shape.h"
#include "notation/diagnosis.h"
#include "notation/draft.h"
#include "notation/lengths.h"

namespace einloom::notation {
namespace {

// The text of `terms` without brackets or spacing, so that equal ellipses are spelled alike.
std::string spell(const Expression& expression, const Terms& terms, std::string_view between) {
  std::string text;
  for (const Term& term : terms) {
    if (!text.empty()) text += between;
    const bool concatenates = term.kind == Term::Kind::concatenation;
    const std::string inside = spell(expression, term.children, concatenates ? " + " : " ");
    if (term.kind == Term::Kind::symbol) text += expression.symbols[term.id].text;
    if (term.kind == Term::Kind::group || concatenates) text += "(" + inside + ")";
    if (term.kind == Term::Kind::brackets) text += inside;
    if (term.kind == Term::Kind::ellipsis) text += inside == "..." ? inside : inside + "...";
  }
  return text;
}

class Expander {
 public:
  Expander(const Call& call, const Expression& expression)
      : call_(call), expression_(expression), lengths_(solve_lengths(call, expression)) {}

  Draft run() {
    draft_.solution.axes.reserve(2 * expression_.symbols.size());
    draft_.facts.reserve(2 * expression_.symbols.size());
    draft_.solution.inputs = expand_side(expression_.inputs);
    draft_.solution.outputs = expand_side(expression_.outputs);
    draft_.symbol_lengths.reserve(lengths_.enclosing.size());
    for (const std::vector<int>& around : lengths_.enclosing) {
      Shape& lengths = draft_.symbol_lengths.emplace_back();
      for (const int ellipsis : around) lengths.push_back(lengths_.of_ellipsis[ellipsis]);
    }
    return std::move(draft_);
  }

 private:
  struct Place {
    bool in_group = false;
    int bracket_pair = 0;
  };

  std::vector<Layout> expand_side(const std::vector<Terms>& side) {
    std::vector<Layout> layouts(side.size());
    for (std::size_t i = 0; i < side.size(); ++i) {
      layouts[i].reserve(side[i].size());
      expand(side[i], {}, layouts[i]);
      if (layouts[i].size() > max_rank) {
        fail(call_, Fault::rank,
             fmt::format("an operand has {} dimensions; the limit is {}", layouts[i].size(),
                         max_rank),
             {{side[i].front().span.begin, side[i].back().span.end}});
      }
    }
    return layouts;
  }

  void expand(const Terms& terms, Place place, Layout& layout) {
    for (const Term& term : terms) {
      if (++written_ > max_expansion) {
        fail(call_, Fault::rank,
             fmt::format("the expression expands to more than {} items", max_expansion),
             {term.span});
      }
      switch (term.kind) {
        case Term::Kind::symbol:
          layout.push_back(
              {Dimension::Kind::axis, axis_for(term.id), {}, term.span, place.bracket_pair});
          break;
        case Term::Kind::group:
          layout.push_back(expand_group(term, Dimension::Kind::product, place));
          break;
        case Term::Kind::concatenation:
          layout.push_back(expand_group(term, Dimension::Kind::sum, place));
          break;
        case Term::Kind::brackets:
          expand(term.children, {place.in_group, ++bracket_pairs_}, layout);
          break;
        case Term::Kind::ellipsis: repeat(term, place, layout); break;
      }
    }
  }

  Dimension expand_group(const Term& group, Dimension::Kind kind, Place place) {
    Dimension dimension{.kind = kind, .span = group.span};
    dimension.parts.reserve(group.children.size());
    expand(group.children, {true, place.bracket_pair}, dimension.parts);
    return dimension;
  }

  void repeat(const Term& ellipsis, Place place, Layout& layout) {
    const std::int64_t length = lengths_.of_ellipsis[ellipsis.id];
    if (length == unknown) {
      const AxisId whole = axis_for_unexpanded(ellipsis, place);
      layout.push_back({Dimension::Kind::axis, whole, {}, ellipsis.span, place.bracket_pair});
      return;
    }
    position_.push_back(0);
    for (; position_.back() < length; ++position_.back()) expand(ellipsis.children, place, layout);
    position_.pop_back();
  }

  AxisId axis_for(int id) {
    for (AxisId axis = 0; axis < draft_.facts.size(); ++axis) {
      if (draft_.facts[axis].symbol == id && draft_.facts[axis].position == position_) return axis;
    }
    const Symbol& symbol = expression_.symbols[id];
    const std::int64_t size = symbol.number.value_or(1);
    return add_axis({numbered(symbol.text), 0, symbol.bracketed},
                    {.symbol = id,
                     .position = position_,
                     .is_number = symbol.number.has_value(),
                     .has_parameter = has_parameter(symbol),
                     .divisor = size,
                     .smallest = size});
  }

  // Within parentheses, an ellipsis that only ever moves whole needs no length.
  AxisId axis_for_unexpanded(const Term& ellipsis, Place place) {
    bool needs_length = !place.in_group;
    bool some_bracketed = false;
    bool some_looped = false;
    for_each_term(ellipsis.children, Term::Kind::symbol, [&](const Term& term) {
      const Symbol& symbol = expression_.symbols[term.id];
      needs_length = needs_length || has_parameter(symbol);
      (symbol.bracketed ? some_bracketed : some_looped) = true;
    });
    if (needs_length) {
      fail_for_unknown_length(call_, {ellipsis.span});
    }
    const std::string name = numbered(spell(expression_, {ellipsis}, " "));
    const std::vector<Axis>& axes = draft_.solution.axes;
    for (AxisId axis = 0; axis < axes.size(); ++axis) {
      if (draft_.facts[axis].is_unexpanded && axes[axis].name == name) return axis;
    }
    return add_axis({name, 0, some_bracketed},
                    {.is_unexpanded = true, .is_partly_bracketed = some_bracketed && some_looped});
  }

  AxisId add_axis(Axis axis, AxisFacts facts) {
    draft_.solution.axes.push_back(std::move(axis));
    draft_.facts.push_back(std::move(facts));
    return static_cast<AxisId>(draft_.facts.size()) - 1;
  }

  bool has_parameter(const Symbol& symbol) const {
    return !symbol.number &&
           std::ranges::find(call_.sizes, symbol.text, &Size::name) != call_.sizes.end();
  }

  std::string numbered(std::string_view text) const {
    std::string name(text);
    for (const int index : position_)
      name += (name.ends_with('.') ? "" : ".") + std::to_string(index);
    return name;
  }

  const Call& call_;
  const Expression& expression_;
  Lengths lengths_;
  Draft draft_;
  std::vector<int> position_;  // the repetition of each ellipsis being written out
  int written_ = 0;
  int bracket_pairs_ = 0;
};

}  // namespace

Draft expand_ellipses(const Call& call, const Expression& expression) {
  return Expander(call, expression).run();
}

}  // namespace einloom::notation

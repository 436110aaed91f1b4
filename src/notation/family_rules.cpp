#include <fmt/format.h>

#include <algorithm>

#include "notation/diagnosis.h"
#include "notation/expression.h"

namespace einloom::notation {
namespace {

using Kind = Term::Kind;

std::vector<Span> spans_of_kind(const Terms& terms, Kind kind) {
  std::vector<Span> spans;
  for_each_term(terms, kind, [&](const Term& term) { spans.push_back(term.span); });
  return spans;
}

bool has_brackets(const Terms& terms) { return !spans_of_kind(terms, Kind::brackets).empty(); }

std::vector<int> symbols_of(const Terms& terms) {
  std::vector<int> ids;
  ids.reserve(2 * terms.size());
  for_each_term(terms, Kind::symbol, [&](const Term& term) { ids.push_back(term.id); });
  return ids;
}

bool are_identical(const Terms& left, const Terms& right) {
  return std::ranges::equal(left, right, [](const Term& a, const Term& b) {
    return a.kind == b.kind && (a.kind != Kind::symbol || a.id == b.id) &&
           are_identical(a.children, b.children);
  });
}

// `terms` with `replacement` in the place of each pair of brackets.
Terms replace_brackets(const Terms& terms, const Terms& replacement) {
  Terms result;
  for (const Term& term : terms) {
    if (term.kind == Kind::brackets) {
      result.insert(result.end(), replacement.begin(), replacement.end());
      continue;
    }
    Terms children = replace_brackets(term.children, replacement);
    if (term.kind == Kind::ellipsis && children.empty()) continue;
    result.push_back({term.kind, term.id, term.span, std::move(children)});
  }
  return result;
}

class Rules {
 public:
  Rules(const Call& call, Expression& expression)
      : call_(call),
        family_(call.signature.family),
        expression_(expression),
        inputs_(expression.inputs),
        outputs_(expression.outputs) {}

  void apply() {
    if (is_query(family_)) {
      forbid_arrow();
      check_counts();
      return;
    }
    if (family_ != Family::rearrangement) forbid_concatenation();
    check_counts();
    if (outputs_.empty()) outputs_.push_back(implicit_output());
    check_brackets();
    for (const Terms& output : outputs_) distinct_looped_symbols(output, false);
  }

 private:
  void forbid_arrow() const {
    if (outputs_.empty()) return;
    const int arrow = static_cast<int>(call_.text.find("->"));
    fail(call_, Fault::syntax, "a shape query takes no ->", {{arrow, arrow + 2}});
  }

  void forbid_concatenation() const {
    for (const auto* side : {&inputs_, &outputs_}) {
      for (const Terms& terms : *side) {
        const std::vector<Span> spans = spans_of_kind(terms, Kind::concatenation);
        if (!spans.empty()) reject("only id concatenates; join or split with it first", spans);
      }
    }
  }

  void check_counts() const {
    const auto [family, fewest, most] = call_.signature;
    const std::string described = counted(inputs_.size(), "input", "inputs");
    if (inputs_.size() < fewest || inputs_.size() > most) {
      const bool too_few = inputs_.size() < fewest;
      const char* bound = too_few ? "at least " : "at most ";
      reject(fmt::format("the expression has {}, but the operation takes {}{}", described,
                         fewest == most ? "" : bound, too_few ? fewest : most));
    }
    if (inputs_.size() != call_.shapes.size()) {
      reject(fmt::format("the expression has {}, but the call has {}", described,
                         call_.shapes.size()));
    }
    if (outputs_.size() > 1 && family != Family::rearrangement && family != Family::mapping) {
      reject(fmt::format("the expression has {} outputs, but the operation gives one",
                         outputs_.size()));
    }
  }

  Terms implicit_output() {
    switch (family_) {
      case Family::rearrangement:
        if (inputs_.size() > 1) break;
        return inputs_[0];
      case Family::update:
      case Family::same_shape:
      case Family::ordering: return inputs_[0];
      case Family::reduction:
      case Family::classification:
        return replace_brackets(inputs_[0], call_.keepdims ? Terms{{Kind::group}} : Terms{});
      case Family::elementwise: return input_with_all_axes();
      case Family::position: return input_with_coordinates();
      case Family::contraction:
      case Family::lookup:
      case Family::mapping:
      case Family::shape_query:
      case Family::axis_query: break;
    }
    reject("the output is missing; write it after ->");
  }

  Terms input_with_all_axes() const {
    const Terms* chosen = nullptr;
    for (const Terms& input : inputs_) {
      if (!has_all_axes(input)) continue;
      if (chosen != nullptr && !are_identical(*chosen, input)) {
        reject("several inputs have all the axes and could be the output; write it after ->");
      }
      chosen = &input;
    }
    if (chosen == nullptr) reject("no input has all the axes; write the output after ->");
    return *chosen;
  }

  bool has_all_axes(const Terms& input) const {
    const std::vector<int> present = symbols_of(input);
    for (int id = 0; id < expression_.symbols.size(); ++id) {
      if (expression_.symbols[id].number != 1 && !contains(present, id)) return false;
    }
    return true;
  }

  Terms input_with_coordinates() {
    const std::vector<Span> pairs = spans_of_kind(inputs_[0], Kind::brackets);
    if (pairs.size() != 1) {
      reject("without ->, the axes to search go in exactly one pair of brackets", pairs);
    }
    const Term coordinates{Kind::symbol, static_cast<int>(expression_.symbols.size()), pairs[0]};
    expression_.symbols.push_back({.text = "<coordinates>", .bracketed = true});
    return replace_brackets(inputs_[0], {{Kind::brackets, 0, pairs[0], {coordinates}}});
  }

  void check_brackets() {
    switch (family_) {
      case Family::rearrangement:
      case Family::elementwise:
        for (const Terms& input : inputs_) forbid_brackets(input, "this operation");
        for (const Terms& output : outputs_) forbid_brackets(output, "this operation");
        break;
      case Family::reduction:
      case Family::contraction:
        forbid_brackets(outputs_[0], "the output");
        if (std::ranges::none_of(inputs_, has_brackets)) bracket_what_the_output_lacks();
        if (family_ == Family::contraction) forbid_repeats_in_brackets();
        break;
      case Family::classification:
        for (std::size_t i = 1; i < inputs_.size(); ++i) {
          forbid_brackets(inputs_[i], i == 1 ? "the operand of labels" : "the mask");
        }
        [[fallthrough]];
      case Family::lookup: forbid_brackets(outputs_[0], "the output"); break;
      case Family::update:
        forbid_brackets(inputs_.back(), "the operand of updates");
        [[fallthrough]];
      case Family::same_shape:
      case Family::ordering: match_bracketed_symbols(); break;
      case Family::position:
      case Family::mapping:
      case Family::shape_query:
      case Family::axis_query: break;
    }
  }

  void forbid_brackets(const Terms& terms, std::string_view where) const {
    const std::vector<Span> spans = spans_of_kind(terms, Kind::brackets);
    if (!spans.empty()) reject(fmt::format("{} takes no brackets", where), spans);
  }

  void bracket_what_the_output_lacks() {
    const std::vector<int> kept = symbols_of(outputs_[0]);
    for (Terms& input : inputs_) {
      if (const auto repeated = first_repeat(symbols_of(input))) {
        reject_symbol(
            "axis {} is repeated in an input; to take its diagonal, put the axes to "
            "reduce in brackets",
            *repeated);
      }
      bracket_all_but(input, kept);
    }
  }

  void bracket_all_but(Terms& terms, const std::vector<int>& kept) {
    for (Term& term : terms) {
      bracket_all_but(term.children, kept);
      if (term.kind != Kind::symbol || contains(kept, term.id)) continue;
      expression_.symbols[term.id].bracketed = true;
      term = Term{Kind::brackets, 0, term.span, {term}};
    }
  }

  void forbid_repeats_in_brackets() const {
    for (const Terms& input : inputs_) {
      if (const auto repeated = first_repeat(bracketed_symbols(input))) {
        reject_symbol("axis {} is contracted twice in one input", *repeated);
      }
    }
  }

  // A bracketed number of the output is the same axis as an equal one at its place in the input.
  void match_bracketed_symbols() {
    const std::vector<int> before = bracketed_symbols(inputs_[0]);
    std::size_t next = 0;
    identify_numbers(outputs_[0], before, next);
    if (bracketed_symbols(outputs_[0]) == before) return;
    std::vector<Span> spans = spans_of_kind(inputs_[0], Kind::brackets);
    for (const Span span : spans_of_kind(outputs_[0], Kind::brackets)) spans.push_back(span);
    reject("the output must keep the bracketed axes of the input, in their order", spans);
  }

  void identify_numbers(Terms& terms, const std::vector<int>& before, std::size_t& next) const {
    for (Term& term : terms) {
      identify_numbers(term.children, before, next);
      if (term.kind != Kind::symbol || next == before.size()) continue;
      const Symbol& symbol = expression_.symbols[term.id];
      if (!symbol.bracketed) continue;
      const int partner = before[next++];
      if (symbol.number && symbol.number == expression_.symbols[partner].number) term.id = partner;
    }
  }

  // The parts of a concatenation belong to different pieces, so only they may share a name.
  std::vector<int> distinct_looped_symbols(const Terms& terms, bool are_alternatives) const {
    std::vector<int> seen;
    const auto note = [&](int id) {
      if (!contains(seen, id)) {
        seen.push_back(id);
      } else if (!are_alternatives) {
        reject_symbol("axis {} is repeated in an output", id);
      }
    };
    for (const Term& term : terms) {
      if (term.kind == Kind::brackets) continue;
      if (term.kind == Kind::symbol && !expression_.symbols[term.id].bracketed) note(term.id);
      const bool concatenates = term.kind == Kind::concatenation;
      for (const int id : distinct_looped_symbols(term.children, concatenates)) note(id);
    }
    return seen;
  }

  std::vector<int> bracketed_symbols(const Terms& terms) const {
    std::vector<int> ids = symbols_of(terms);
    std::erase_if(ids, [&](int id) { return !expression_.symbols[id].bracketed; });
    return ids;
  }

  static std::optional<int> first_repeat(std::vector<int> ids) {
    std::ranges::sort(ids);
    const auto repeat = std::ranges::adjacent_find(ids);
    return repeat == ids.end() ? std::nullopt : std::optional(*repeat);
  }

  [[noreturn]] void reject_symbol(fmt::format_string<const std::string_view&> message,
                                  int id) const {
    const std::string_view name = expression_.symbols[id].text;
    reject(fmt::format(message, name), spans_of(expression_, id));
  }

  [[noreturn]] void reject(const std::string& message, const std::vector<Span>& spans = {}) const {
    fail(call_, Fault::semantic, message, spans);
  }

  const Call& call_;
  Family family_;
  Expression& expression_;
  std::vector<Terms>& inputs_;
  std::vector<Terms>& outputs_;
};

}  // namespace

void apply_family_rules(const Call& call, Expression& expression) {
  Rules(call, expression).apply();
}

}  // namespace einloom::notation

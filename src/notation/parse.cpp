#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "notation/diagnosis.h"
#include "notation/expression.h"

namespace einloom::notation {
namespace {

// What a stretch of text stands for: for each side of its arrow, the items of each operand.
// Text without arrows or commas has one side of one operand.
using Side = std::vector<Terms>;
using Sides = std::vector<Side>;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

Sides only(Terms terms) {
  Sides sides(1);
  sides[0].push_back(std::move(terms));
  return sides;
}

Terms single(Term term) {
  Terms terms;
  terms.push_back(std::move(term));
  return terms;
}

template <class T>
void append(std::vector<T>& to, std::vector<T>& from) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
}

bool is_lone(const Terms& terms, Term::Kind kind) {
  return terms.size() == 1 && terms[0].kind == kind;
}

bool is_redundant(Term::Kind wrapper, const Terms& inside) {
  if (wrapper != Term::Kind::group) return inside.empty();
  return is_lone(inside, Term::Kind::group) || is_lone(inside, Term::Kind::concatenation);
}

void wrap(Sides& sides, Term::Kind kind, Span span, int id = 0) {
  for (Side& side : sides) {
    for (Terms& terms : side) {
      if (!is_redundant(kind, terms)) terms = single({kind, id, span, std::move(terms)});
    }
  }
}

class Parser {
 public:
  explicit Parser(const Call& call) : call_(call), text_(call.text) {}

  Expression run() {
    Sides sides = read_call();
    if (at_ < text_.size()) reject_here();
    if (conflict_) {
      fail(call_, Fault::syntax,
           fmt::format("axis {} is in brackets in one place and not in another; bracket it "
                       "everywhere or nowhere",
                       expression_.symbols[*conflict_].text),
           spans_of(finish(sides), *conflict_));
    }
    return std::move(finish(sides));
  }

 private:
  Expression& finish(Sides& sides) {
    expression_.inputs = std::move(sides[0]);
    if (sides.size() > 1) expression_.outputs = std::move(sides[1]);
    return expression_;
  }

  Sides read_call() {
    Sides sides = read_side();
    while (take("->")) {
      const Span arrow = since(at_ - 2);
      Sides right = read_side();
      append(sides, right);
      if (sides.size() > 2) reject("an expression has at most one ->", arrow);
    }
    return sides;
  }

  Sides read_side() {
    Sides sides = read_list();
    while (take(",")) {
      const Span comma = since(at_ - 1);
      Sides next = read_list();
      pair_up(sides, next, comma);
      for (std::size_t i = 0; i < sides.size(); ++i) {
        append(sides[i], next[i]);
        if (sides[i].size() > max_operands) {
          reject(fmt::format("a side has at most {} operands", max_operands), comma);
        }
      }
    }
    return sides;
  }

  Sides read_list() {
    Sides list = only({});
    skip_spaces();
    while (starts_item()) {
      const int begin = at_;
      Sides item = read_item();
      join(list, item, since(begin));
      if (starts_item() && !sees("...")) reject("a space is missing between two items", here());
      if (sees(".")) reject_here();
      skip_spaces();
    }
    return list;
  }

  Sides read_item() {
    const int begin = at_;
    Sides item = sees("...") ? only(single(symbol_term({at_, at_ + 3}))) : read_atom();
    if (take("...")) wrap(item, Term::Kind::ellipsis, since(begin), expression_.ellipsis_count++);
    return item;
  }

  Sides read_atom() {
    const int begin = at_;
    if (sees("(") || sees("[")) return read_enclosed();
    while (at_ < text_.size() && is_word(text_[at_])) ++at_;
    return only(single(symbol_term(since(begin))));
  }

  Sides read_enclosed() {
    const Span opening = here();
    const bool square = text_[at_++] == '[';
    if (++depth_ > max_nesting) {
      reject(fmt::format("parentheses and brackets nest at most {} deep", max_nesting), opening);
    }
    const bool outer_bracketed = std::exchange(bracketed_, bracketed_ || square);
    Sides inside = read_inside(opening, square);
    bracketed_ = outer_bracketed;
    --depth_;
    if (!square) wrap(inside, Term::Kind::group, since(opening.begin));
    if (square && !outer_bracketed) wrap(inside, Term::Kind::brackets, since(opening.begin));
    return inside;
  }

  Sides read_inside(Span opening, bool square) {
    const int separators_before = separators_;
    Sides inside = read_call();
    const bool concatenates = !square && sees("+") && separators_ == separators_before;
    if (concatenates) read_further_parts(inside, opening.end);
    separators_ = separators_before;
    if (!take(square ? "]" : ")")) {
      if (at_ < text_.size() && !sees(")") && !sees("]")) reject_here();
      fail(call_, Fault::syntax, fmt::format("this {} is not closed", square ? '[' : '('),
           {opening, here()});
    }
    if (concatenates) wrap(inside, Term::Kind::concatenation, since(opening.begin));
    return inside;
  }

  void read_further_parts(Sides& parts, int begin) {
    check_part(parts, {begin, at_ + 1});
    while (take("+")) {
      const int plus = at_ - 1;
      Sides part = read_list();
      check_part(part, since(plus));
      join(parts, part, since(plus));
    }
  }

  void check_part(const Sides& part, Span span) const {
    for (const Side& side : part) {
      for (const Terms& terms : side) {
        if (is_lone(terms, Term::Kind::symbol) || is_lone(terms, Term::Kind::group)) continue;
        reject("each part of a concatenation is one name, number or product, as in (a + (b c))",
               span);
      }
    }
  }

  // Appends `item` to each alternative of `list`.
  void join(Sides& list, Sides& item, Span span) const {
    pair_up(list, item, span);
    for (std::size_t i = 0; i < list.size(); ++i) {
      pair_up(list[i], item[i], span);
      for (std::size_t j = 0; j < list[i].size(); ++j) append(list[i][j], item[i][j]);
    }
  }

  // What has no alternatives is copied into each alternative of its neighbour.
  template <class T>
  void pair_up(std::vector<T>& left, std::vector<T>& right, Span span) const {
    if (left.size() == right.size()) return;
    if (left.size() > 1 && right.size() > 1) {
      reject(fmt::format("this has {} alternatives, but an item before it has {}", right.size(),
                         left.size()),
             span);
    }
    std::vector<T>& shorter = left.size() == 1 ? left : right;
    shorter.resize(std::max(left.size(), right.size()), T(shorter[0]));
  }

  Term symbol_term(Span span) {
    const std::string_view word = text_at(call_, span);
    std::vector<Symbol>& symbols = expression_.symbols;
    const bool is_number = is_digit(word[0]);
    const auto found = is_number ? symbols.end() : std::ranges::find(symbols, word, &Symbol::text);
    const int id = static_cast<int>(found - symbols.begin());
    if (found == symbols.end()) {
      symbols.push_back({word, is_number ? read_number(span) : std::nullopt, bracketed_});
    } else if (found->bracketed != bracketed_ && !conflict_) {
      conflict_ = id;
    }
    return {Term::Kind::symbol, id, span};
  }

  std::optional<std::int64_t> read_number(Span span) const {
    const std::string_view word = text_at(call_, span);
    if (!std::ranges::all_of(word, is_digit)) reject("a name cannot start with a digit", span);
    // A number too long to read keeps this value, which the check of sizes refuses.
    std::int64_t number = std::numeric_limits<std::int64_t>::max();
    std::from_chars(word.data(), word.data() + word.size(), number);
    return number;
  }

  bool sees(std::string_view token) const { return text_.substr(at_).starts_with(token); }

  bool take(std::string_view token) {
    if (!sees(token)) return false;
    at_ += static_cast<int>(token.size());
    if (token == "," || token == "->") ++separators_;
    return true;
  }

  bool starts_item() const {
    return at_ < text_.size() && (is_word(text_[at_]) || sees("(") || sees("[") || sees("..."));
  }

  void skip_spaces() {
    while (sees(" ")) ++at_;
  }

  Span since(int begin) const { return {begin, at_}; }

  // The next character, with all of its bytes.
  Span here() const {
    int end = std::min(at_ + 1, static_cast<int>(text_.size()));
    while (end < text_.size() && is_continuation(text_[end])) ++end;
    return {at_, end};
  }

  [[noreturn]] void reject(const std::string& message, Span span) const {
    fail(call_, Fault::syntax, message, {span});
  }

  [[noreturn]] void reject_here() const { reject(describe_unexpected(), here()); }

  std::string describe_unexpected() const {
    const char c = text_[at_];
    if (c == ')' || c == ']') return fmt::format("this {} closes nothing", c);
    if (c == '+') return "a concatenation needs parentheses of its own, as in (a + b)";
    if (c == '.') return "an ellipsis is exactly three dots";
    if (c == '-' || c == '>' || c == '=') return "the arrow is written ->";
    if (static_cast<unsigned char>(c) > '~') {
      return "only ASCII is allowed: write -> for an arrow, ... for an ellipsis, and plain spaces";
    }
    if (c < ' ') return fmt::format("only spaces separate items, not character {}", int{c});
    return fmt::format("{} is not part of the notation", c);
  }

  const Call& call_;
  std::string_view text_;
  Expression expression_;
  int at_ = 0;
  int depth_ = 0;
  int separators_ = 0;  // commas and arrows read so far, but for those in closed groups
  bool bracketed_ = false;
  std::optional<int> conflict_;  // a symbol seen both in and out of brackets
};

}  // namespace

std::vector<Span> spans_of(const Expression& expression, int id) {
  std::vector<Span> spans;
  for (const auto* side : {&expression.inputs, &expression.outputs}) {
    for (const Terms& terms : *side) {
      for_each_term(terms, Term::Kind::symbol, [&](const Term& term) {
        if (term.id == id) spans.push_back(term.span);
      });
    }
  }
  return spans;
}

Expression parse(const Call& call) {
  if (call.text.size() > max_length) {
    fail(call, Fault::syntax,
         fmt::format("the expression has {} bytes; the limit is {}", call.text.size(), max_length));
  }
  return Parser(call).run();
}

}  // namespace einloom::notation

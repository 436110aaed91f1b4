// The expression as written, before any shape is looked at.
#pragma once

#include "notation/call.h"
#include "notation/solution.h"

namespace einloom::notation {

/// A name, the hidden name of the bare `...`, or one number: each number is an axis of its own.
struct Symbol {
  std::string_view text;
  std::optional<std::int64_t> number;
  bool bracketed = false;
};

struct Term {
  enum class Kind { symbol, group, concatenation, brackets, ellipsis };

  Kind kind = Kind::symbol;
  int id = 0;  // of the symbol or the ellipsis; copies of a term keep it
  Span span;
  std::vector<Term> children;
};

/// The items of one operand, or of one pair of parentheses or brackets.
using Terms = std::vector<Term>;

struct Expression {
  std::vector<Symbol> symbols;
  int ellipsis_count = 0;
  std::vector<Terms> inputs;
  std::vector<Terms> outputs;  // empty without an arrow
};

/// Calls `visit` on every term of `kind`, outer ones first.
template <class Visit>
void for_each_term(const Terms& terms, Term::Kind kind, const Visit& visit) {
  for (const Term& term : terms) {
    if (term.kind == kind) visit(term);
    for_each_term(term.children, kind, visit);
  }
}

/// Where the symbol `id` is written.
std::vector<Span> spans_of(const Expression& expression, int id);

/// Reads `call.text`. Nested arrows and commas move to the top, and redundant parentheses and
/// brackets vanish. Throws syntax errors.
Expression parse(const Call& call);

/// Adds the implicit output and brackets of the call's family, and checks every rule that needs
/// no shape. Throws semantic errors.
void apply_family_rules(const Call& call, Expression& expression);

}  // namespace einloom::notation

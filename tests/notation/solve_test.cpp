#include "notation/solve.h"

#include <einloom/error.h>
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>

#include "base/random.h"
#include "base/shape.h"
#include "notation/operations.h"

namespace einloom::notation {
namespace {

using Shapes = std::vector<std::optional<Shape>>;

Size one(const char* name, std::int64_t size) { return {name, {}, {size}}; }
Size list(const char* name, const Shape& sizes) { return {name, {std::ssize(sizes)}, sizes}; }

Call call_of(std::string_view operation, std::string_view text, const Shapes& shapes,
             const std::vector<Size>& sizes = {}) {
  return {operation_named(operation).signature, text, shapes, sizes};
}

std::string repeat(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

// The shapes of the outputs (of the inputs for a query), or the kind of the error.
std::string outcome(std::string_view operation, std::string_view text, const Shapes& shapes,
                    const std::vector<Size>& sizes = {}) {
  try {
    const Call call = call_of(operation, text, shapes, sizes);
    const Solution solution = operation == "einsum" ? solve_subscripts(call) : solve(call);
    std::string result;
    for (const Layout& layout : solution.outputs.empty() ? solution.inputs : solution.outputs) {
      result += to_text(solution.shape_of(layout));
    }
    return result;
  } catch (const NotationError& error) {
    constexpr const char* kinds[] = {"syntax", "rank", "size", "semantic"};
    return kinds[static_cast<int>(error.kind())];
  }
}

std::string message(const Call& call) {
  try {
    solve(call);
  } catch (const NotationError& error) {
    return error.what();
  }
  return "no error";
}

std::vector<Size> axes(std::string_view text, const Shapes& shapes,
                       const std::vector<Size>& sizes = {}) {
  return solve_axes(call_of("solve_axes", text, shapes, sizes));
}

const Shape scalar;

TEST(Solve, GivesLayoutsOfSizedAxes) {
  const Solution solution =
      solve(call_of("dot", "b (h [d]), h [d] -> (b h)", {Shape{2, 12}, Shape{3, 4}}));
  const AxisIds first = axes_of(solution.inputs[0]);
  EXPECT_EQ(solution.sizes_of(first), (Shape{2, 3, 4}));
  EXPECT_EQ(solution.bracketed_in(solution.inputs[1]), AxisIds{first[2]});
  EXPECT_EQ(solution.axes[first[2]].name, "d");
  EXPECT_EQ(solution.shape_of(solution.outputs[0]), Shape{6});
}

TEST(Solve, SplitsConcatenationsWithTheLeftmostSlowest) {
  const Solution solution =
      solve(call_of("id", "(a + b) (c + d)", {Shape{3, 7}}, {one("a", 1), one("c", 3)}));
  std::string sizes;
  for (const AxisIds& piece : pieces_of(solution.inputs))
    sizes += to_text(solution.sizes_of(piece));
  EXPECT_EQ(sizes, "[1 3][1 4][2 3][2 4]");
}

TEST(Solve, MovesNestedArrowsAndCommasToTheTop) {
  EXPECT_EQ(outcome("get_at", "p [i, 1 ->] c", {Shape{2, 5, 3}, Shape{2, 1, 3}}), "[2 3]");
  EXPECT_EQ(outcome("id", "w (u + v) -> (u, v) w", {Shape{2, 7}}, {one("v", 4)}), "[3 2][4 2]");
  EXPECT_EQ(outcome("add", "(a, b) (a, b, c)", {}), "syntax");
  EXPECT_EQ(outcome("id", "(a -> b) -> c", {Shape{1}}), "syntax");
}

TEST(Solve, FusesNeighboursThatOnlyOccurTogether) {
  EXPECT_EQ(outcome("id", "(a b c) d -> d (a b c)", {Shape{30, 2}}), "[2 30]");
  EXPECT_EQ(outcome("id", "(a 2) c -> c (a 2)", {Shape{6, 5}}), "[5 6]");
  EXPECT_EQ(outcome("id", "(u...) v -> v (u...)", {Shape{6, 5}}), "[5 6]");
  EXPECT_EQ(outcome("sort", "([a b])", {Shape{6}}), "[6]");
  EXPECT_EQ(outcome("sort", "([a b])", {Shape{6}}, {one("a", 2)}), "semantic");
  EXPECT_EQ(outcome("id", "(a b) -> (b a)", {Shape{6}}), "size");
  EXPECT_EQ(outcome("sum", "((a [b])...)", {Shape{6}}), "size");
  EXPECT_EQ(outcome("softmax", "((a [b])...)", {Shape{6}}), "rank");
}

TEST(Solve, FusedAxesStayDivisible) {
  EXPECT_EQ(outcome("matches", "(a 2)", {Shape{8}}), "[8]");
  EXPECT_EQ(outcome("matches", "(a 2)", {Shape{7}}), "size");
  EXPECT_EQ(outcome("id", "(2 a b 3)", {Shape{8}}), "size");
  EXPECT_EQ(outcome("matches", "(a a)", {Shape{8}}), "size");
  EXPECT_EQ(outcome("matches", "(a + b)", {Shape{2}}), "[2]");
  EXPECT_EQ(outcome("matches", "(a + b)", {Shape{1}}), "size");
  EXPECT_EQ(outcome("matches", "((a 2) + 1)", {Shape{4}}), "size");
}

TEST(Solve, SolvesCoupledEquationsAtAnyScale) {
  using Sizes = std::vector<Size>;
  EXPECT_EQ(axes("(a a)", {Shape{1'000'000'000'000}}), Sizes{one("a", 1'000'000)});
  EXPECT_EQ(axes("(u + v), (u + v + v)", {Shape{1'000'000'000}, Shape{1'000'000'001}}),
            (Sizes{one("u", 999'999'999), one("v", 1)}));
  EXPECT_EQ(axes("(a b), (b c), (a c)", {Shape{768 * 4096}, Shape{4096 * 50}, Shape{768 * 50}}),
            (Sizes{one("a", 768), one("b", 4096), one("c", 50)}));
  EXPECT_EQ(outcome("solve_shapes", "(a + b) (a b)", {Shape{5, 6}}), "size");
  EXPECT_EQ(outcome("solve_shapes", "(a + b) (a b)", {Shape{5, 7}}), "size");
  EXPECT_EQ(outcome("solve_shapes", "a... b..., a... b... b..., a...",
                    {Shape{2, 3, 4}, Shape{2, 3, 4, 4}, std::nullopt}),
            "[2 3 4][2 3 4 4][2 3]");
}

TEST(Solve, NeverReliesOnASizeThatHappensToBeSmall) {
  EXPECT_EQ(outcome("id", "(a b) -> b a", {Shape{1}}), "size");
  EXPECT_EQ(outcome("add", "a... b..., b... a... -> a... b...", {scalar, scalar}), "rank");
}

TEST(Solve, TakesSizesBeyond32Bits) {
  const std::int64_t large = (std::int64_t{1} << 32) + 2;
  EXPECT_EQ(outcome("id", "-> a", {scalar}, {one("a", large)}), "[4294967298]");
  EXPECT_EQ(outcome("id", "a", {Shape{2}}, {one("a", large)}), "size");
}

TEST(Solve, ListsOnlyNamedAxes) {
  EXPECT_EQ(axes("b 3 ... a", {Shape{2, 3, 4, 5, 6}}),
            (std::vector<Size>{one("a", 6), one("b", 2)}));
  EXPECT_EQ(axes("e... (s p)...", {Shape{4, 6}}, {list("e", {}), one("p", 2)}),
            (std::vector<Size>{list("p", {2, 2}), list("s", {2, 3})}));
}

TEST(Solve, ExpandsNestedEllipses) {
  EXPECT_EQ(outcome("sum", "c [a b]...", {Shape{7, 2, 3, 4, 5}}), "[7]");
  EXPECT_EQ(outcome("sum", "[a b]...", {Shape{2, 3, 4}}), "rank");
  const Size table{"a", {2, 3}, {1, 2, 3, 4, 5, 6}};
  EXPECT_EQ(outcome("id", "(a...)...", {Shape{6, 120}}, {table}), "[6 120]");
  EXPECT_EQ(axes("(a...)...", {Shape{6, 6}}, {list("a", {2, 3})}),
            (std::vector<Size>{{"a", {2, 2}, {2, 3, 2, 3}}}));
}

TEST(Solve, KeepsBracketedNumbers) {
  EXPECT_EQ(outcome("flip", "a [3]", {Shape{2, 3}}), "[2 3]");
  EXPECT_EQ(outcome("flip", "a [3] -> [3] a", {Shape{2, 3}}), "[3 2]");
  EXPECT_EQ(outcome("flip", "a [3] -> [4] a", {Shape{2, 3}}), "semantic");
}

TEST(Solve, RefusesWhatEinxAssertsOn) {
  EXPECT_EQ(outcome("id", "a | b", {Shape{2}}), "syntax");
  EXPECT_EQ(outcome("id", "a, a", {Shape{2}, Shape{2}}), "semantic");
  EXPECT_EQ(outcome("argmax", "a b", {Shape{2, 3}}), "semantic");
  EXPECT_EQ(outcome("id", "a -> a b", {Shape{2}}, {one("b", -1)}), "size");
  EXPECT_EQ(outcome("subtract", "a, a, a", {Shape{2}, Shape{2}, Shape{2}}), "semantic");
  EXPECT_EQ(outcome("less", "a, a, a", {Shape{2}, Shape{2}, Shape{2}}), "semantic");
}

TEST(Solve, RefusesWhatIsPastALimit) {
  EXPECT_EQ(outcome("id", repeat(" ", 4097), {scalar}), "syntax");
  EXPECT_EQ(outcome("id", repeat("(", 16) + "a" + repeat(")", 16), {Shape{2}}), "[2]");
  EXPECT_EQ(outcome("id", repeat("(", 17) + "a" + repeat(")", 17), {Shape{2}}), "syntax");
  EXPECT_EQ(outcome("add", repeat(",", 64), Shapes(65, scalar)), "syntax");
  EXPECT_EQ(outcome("id", "...", {Shape(64, 1)}), to_text(Shape(64, 1)));
  EXPECT_EQ(outcome("id", "...", {Shape(65, 1)}), "rank");
  EXPECT_EQ(outcome("id", "(a...)", {Shape{1}}, {list("a", Shape(65, 1))}), "rank");
  EXPECT_EQ(outcome("matches", "(a...)", {Shape{1}}, {list("a", Shape(100'000, 1))}), "rank");
  EXPECT_EQ(outcome("id", "(1 + 1)...", {Shape(11, 2)}), "size");
  EXPECT_EQ(outcome("id", "-> 99999999999999999999999", {scalar}), "size");
  EXPECT_EQ(outcome("id", "-> (1099511627776 1099511627776)", {scalar}), "size");
  EXPECT_EQ(outcome("id", "a b", {Shape{1 << 30, 1 << 30}}), "size");
  EXPECT_EQ(outcome("id", "a", {Shape{std::numeric_limits<std::int64_t>::max()}}), "size");
}

TEST(Solve, GivesUpOnTooLongASearch) {
  // Twelve unknowns, of which each sum lacks one.
  std::string text;
  for (int skipped = 0; skipped < 12; ++skipped) {
    text += skipped == 0 ? "(1" : ", (1";
    for (int i = 0; i < 12; ++i) text += i == skipped ? "" : fmt::format(" + x{}", i);
    text += ")";
  }
  const Call call = call_of("solve_axes", text, Shapes(12, Shape{11'000'001}));
  EXPECT_TRUE(message(call).starts_with("it takes too long to find the size of axes"));
}

TEST(Solve, AnswersOrRefusesAnyText) {
  constexpr const char* tokens[] = {"a", "b", "c", "a ",    "b ",  " ",   "1", "2",  "0",   "(",
                                    ")", "[", "]", "(a b)", "[c]", "...", ",", "->", " + ", "\xE2"};
  constexpr const char* names[] = {"id",   "add",  "sum",    "dot",  "get_at",  "add_at",
                                   "flip", "sort", "argmax", "vmap", "matches", "einsum"};
  std::uint64_t draws = 0;
  const auto below = [&](std::uint64_t bound) { return random_bits(7, draws++) % bound; };
  int solved = 0;
  for (int round = 0; round < 30'000; ++round) {
    std::string text;
    for (auto count = below(9); count > 0; --count) text += tokens[below(std::size(tokens))];
    Shapes shapes(std::ranges::count(text.substr(0, text.find("->")), ',') + 1, scalar);
    for (auto& shape : shapes) shape->resize(below(3), static_cast<std::int64_t>(below(5)));
    const std::string result = outcome(names[below(std::size(names))], text, shapes);
    solved += result.starts_with('[') ? 1 : 0;
  }
  EXPECT_GT(solved, 500);
}

TEST(Subscripts, FollowNumPy) {
  EXPECT_EQ(outcome("einsum", "ij,jk->ik", {Shape{2, 3}, Shape{3, 4}}), "[2 4]");
  EXPECT_EQ(outcome("einsum", "ba, aB", {Shape{2, 3}, Shape{3, 4}}), "[4 2]");
  EXPECT_EQ(outcome("einsum", "i...,...i", {Shape{2, 5, 1}, Shape{3, 2}}), "[5 3]");
  EXPECT_EQ(outcome("einsum", "ii", {Shape{2, 2}}), "[]");
  EXPECT_EQ(outcome("einsum", "ii", {Shape{1, 2}}), "size");
  EXPECT_EQ(outcome("einsum", "i,i", {Shape{3}, Shape{2}}), "size");
  EXPECT_EQ(outcome("einsum", "ij", {Shape{2}}), "rank");
  EXPECT_EQ(outcome("einsum", "i1", {Shape{2}}), "syntax");
  EXPECT_EQ(outcome("einsum", "i->ii", {Shape{2}}), "semantic");
  EXPECT_EQ(outcome("einsum", "i->j", {Shape{2}}), "semantic");
  EXPECT_EQ(outcome("einsum", "...i->i", {Shape{2, 3}}), "semantic");
}

TEST(Errors, PointIntoTheExpression) {
  EXPECT_EQ(message(call_of("dot", "b [c], d [c] -> b d", {Shape{32, 768}, Shape{3072, 512}})),
            "axis c is 768 in the first input but 512 in the second\n"
            "    b [c], d [c] -> b d\n"
            "       ^      ^\n"
            "  inputs: [32 768], [3072 512]");
  EXPECT_EQ(message(call_of("id", "t (h d) -> h t d", {Shape{5, 770}}, {one("h", 8)})),
            "the second dimension of the first input is 770, which (h d) cannot make with h=8\n"
            "    t (h d) -> h t d\n"
            "      ^^^^^\n"
            "  inputs: [5 770]\n"
            "  sizes: h=8");
  EXPECT_EQ(message(call_of("id", "(h d) -> d h", {Shape{6}})),
            "the shapes do not tell the size of axes h and d; give one, as in axis(\"h\", 4)\n"
            "    (h d) -> d h\n"
            "     ^ ^     ^ ^\n"
            "  inputs: [6]");
  EXPECT_EQ(message(call_of("id", "a b \u2192 b a", {Shape{2, 3}})),
            "only ASCII is allowed: write -> for an arrow, ... for an ellipsis, and plain spaces\n"
            "    a b \u2192 b a\n"
            "        ^\n"
            "  inputs: [2 3]");
  EXPECT_EQ(message(call_of("sum", "a [b]", {Shape{2, 3, 4}})),
            "the first input has 3 dimensions, but its expression has 2\n"
            "    a [b]\n"
            "    ^ ^^^\n"
            "  inputs: [2 3 4]");
}

}  // namespace
}  // namespace einloom::notation

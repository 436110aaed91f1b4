// Tensor ops in einx notation. Each takes an expression, then an operand for each of its inputs,
// then any sizes that the shapes leave open. An operand is a `Tensor`, a number, or a function
// from `Shape` to `Tensor`, which is called with the shape that the expression gives it.
// A call that does not fit throws a `NotationError`. docs/notation.md is the guide.
#pragma once

#include <einloom/layers.h>
#include <einloom/trace.h>

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#pragma GCC visibility push(default)
namespace einloom {

/// An expression, and the place where it was written. It does not own the text.
struct Pattern {
  /// From a literal or any other string.
  // A template, since a `const char*` parameter would also take the 0 of `maximum(0, x)`.
  template <class Text>
    requires std::is_convertible_v<const Text&, std::string_view>
  Pattern(const Text& text, Here here = Here::current()) : text(text), here(here) {}

  /// The expression.
  std::string_view text;
  /// Where it was written.
  Here here;
};

/// The size of a named axis, or the sizes of its repetitions under ellipses.
struct AxisSize {
  /// The axis, as the expression names it.
  std::string name;
  /// How often each ellipsis repeats, outermost first. Empty for a single size.
  Shape lengths;
  /// In row-major order.
  Shape sizes;
};

/// The size of an axis. Under an ellipsis, the size of every repetition.
AxisSize axis(std::string_view name, WholeNumber size);
/// A size for each repetition of an axis under an ellipsis, which also sets their number.
AxisSize axis(std::string_view name, std::initializer_list<std::int64_t> sizes);
AxisSize axis(std::string_view name, const Shape& sizes);
/// The same under two nested ellipses. The rows must have one length.
AxisSize axis(std::string_view name, const std::vector<Shape>& rows);

/// How far `roll` moves the elements.
struct Shift {
  /// One for all bracketed axes, or one for each.
  Shape distances;
};

/// One distance for all bracketed axes, or a distance for each.
Shift shift(WholeNumber distance);
Shift shift(std::initializer_list<std::int64_t> distances);

/// What `solve_axes` finds.
struct SolvedAxes {
  /// The size of an axis that is under no ellipsis.
  std::int64_t operator[](std::string_view name) const;
  /// The sizes of an axis under an ellipsis. Empty if that has no repetitions.
  Shape list(std::string_view name) const;

  /// Every named axis, in the order of the names. Those without repetitions are left out.
  std::vector<AxisSize> all;
};

namespace detail {

/// Only shape queries take a `Shape`, or `std::nullopt` for an unknown one.
using Argument = std::variant<Operand, TensorFactory, Shape, std::nullopt_t, AxisSize, Shift,
                              ReduceOptions, NormOptions, IndexOptions>;
using Arguments = std::span<const Argument>;
using MappedFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// The operation of this name, which is any below but `vmap` and the shape queries. Throws
/// if `outputs` is given and the expression has another number of them.
std::vector<Tensor> call_notation(std::string_view operation, const Pattern& pattern,
                                  Arguments arguments, std::optional<std::size_t> outputs = {});
Tensor call_for_one(std::string_view operation, const Pattern& pattern,
                    std::initializer_list<Argument> arguments);
std::vector<Tensor> call_vmap(const Pattern& pattern, const MappedFunction& function,
                              Arguments arguments, std::size_t outputs);
std::vector<Shape> query_shapes(const Pattern& pattern, Arguments arguments);
SolvedAxes query_axes(const Pattern& pattern, Arguments arguments);
bool query_matches(const Pattern& pattern, Arguments arguments);

template <std::size_t count>
std::array<Tensor, count> to_array(std::vector<Tensor> tensors) {
  std::array<Tensor, count> result;
  for (std::size_t i = 0; i < count; ++i) result[i] = std::move(tensors[i]);
  return result;
}

template <class Function, std::size_t... index>
MappedFunction spreading(const Function& function, std::index_sequence<index...> /*operands*/) {
  return [&function](const std::vector<Tensor>& operands) -> std::vector<Tensor> {
    const auto results = function(operands[index]...);
    if constexpr (std::is_convertible_v<decltype(results), Tensor>) {
      return {results};
    } else {
      return {results.begin(), results.end()};
    }
  };
}

}  // namespace detail

// Moving.

/// Permutes, splits, flattens, broadcasts, joins and takes diagonals:
/// `id("c (h p) (w q) -> (h w) (p q c)", image, axis("p", 16), axis("q", 16))`.
template <class... Args>
Tensor id(Pattern pattern, const Args&... args) {
  return detail::call_for_one("id", pattern, {args...});
}
/// `id` with several outputs: `auto [q, k] = id<2>("t (q + k) -> t q, t k", x, axis("q", 64))`.
template <std::size_t count, class... Args>
std::array<Tensor, count> id(Pattern pattern, const Args&... args) {
  const std::initializer_list<detail::Argument> arguments{args...};
  return detail::to_array<count>(detail::call_notation("id", pattern, arguments, count));
}
/// Reverses the bracketed axes: `flip("c h [w]", image)`.
template <class... Args>
Tensor flip(Pattern pattern, const Args&... args) {
  return detail::call_for_one("flip", pattern, {args...});
}
/// Rotates the bracketed axes: `roll("b [h w] c", x, shift({-3, -3}))`.
template <class... Args>
Tensor roll(Pattern pattern, const Args&... args) {
  return detail::call_for_one("roll", pattern, {args...});
}

// Contracting.

/// Multiplies and sums over the bracketed axes: `dot("b [c], d [c] -> b d", x, weight)`. Without
/// brackets, over the axes that the output lacks. Three or more operands meet in a cheap order.
template <class... Args>
Tensor dot(Pattern pattern, const Args&... args) {
  return detail::call_for_one("dot", pattern, {args...});
}
/// A contraction in NumPy's subscripts: `einsum("...ij,jk->...ik", a, b)`.
template <class... Args>
Tensor einsum(Pattern pattern, const Args&... args) {
  return detail::call_for_one("einsum", pattern, {args...});
}

// Elementwise, with axes matched by name: `add("b t c, c", x, bias)`.

/// The sum of one or more operands.
template <class... Args>
Tensor add(Pattern pattern, const Args&... args) {
  return detail::call_for_one("add", pattern, {args...});
}
/// The first operand minus the second.
template <class... Args>
Tensor subtract(Pattern pattern, const Args&... args) {
  return detail::call_for_one("subtract", pattern, {args...});
}
/// The product of one or more operands.
template <class... Args>
Tensor multiply(Pattern pattern, const Args&... args) {
  return detail::call_for_one("multiply", pattern, {args...});
}
/// The first operand over the second, as a float.
template <class... Args>
Tensor divide(Pattern pattern, const Args&... args) {
  return detail::call_for_one("divide", pattern, {args...});
}
/// The same as `divide`.
template <class... Args>
Tensor true_divide(Pattern pattern, const Args&... args) {
  return detail::call_for_one("true_divide", pattern, {args...});
}
/// The quotient rounded down.
template <class... Args>
Tensor floor_divide(Pattern pattern, const Args&... args) {
  return detail::call_for_one("floor_divide", pattern, {args...});
}
/// The largest of one or more operands.
template <class... Args>
Tensor maximum(Pattern pattern, const Args&... args) {
  return detail::call_for_one("maximum", pattern, {args...});
}
/// The smallest of one or more operands.
template <class... Args>
Tensor minimum(Pattern pattern, const Args&... args) {
  return detail::call_for_one("minimum", pattern, {args...});
}
/// The logarithm of the sum of the exponentials of one or more operands.
template <class... Args>
Tensor logaddexp(Pattern pattern, const Args&... args) {
  return detail::call_for_one("logaddexp", pattern, {args...});
}
/// Whether all of one or more operands are true.
template <class... Args>
Tensor logical_and(Pattern pattern, const Args&... args) {
  return detail::call_for_one("logical_and", pattern, {args...});
}
/// Whether any of one or more operands is true.
template <class... Args>
Tensor logical_or(Pattern pattern, const Args&... args) {
  return detail::call_for_one("logical_or", pattern, {args...});
}
/// `a < b`.
template <class... Args>
Tensor less(Pattern pattern, const Args&... args) {
  return detail::call_for_one("less", pattern, {args...});
}
/// `a <= b`.
template <class... Args>
Tensor less_equal(Pattern pattern, const Args&... args) {
  return detail::call_for_one("less_equal", pattern, {args...});
}
/// `a > b`.
template <class... Args>
Tensor greater(Pattern pattern, const Args&... args) {
  return detail::call_for_one("greater", pattern, {args...});
}
/// `a >= b`.
template <class... Args>
Tensor greater_equal(Pattern pattern, const Args&... args) {
  return detail::call_for_one("greater_equal", pattern, {args...});
}
/// `a == b`.
template <class... Args>
Tensor equal(Pattern pattern, const Args&... args) {
  return detail::call_for_one("equal", pattern, {args...});
}
/// `a != b`.
template <class... Args>
Tensor not_equal(Pattern pattern, const Args&... args) {
  return detail::call_for_one("not_equal", pattern, {args...});
}
/// The second operand where the first is true, else the third: `where("t s, b t s,", mask, x, 0)`.
template <class... Args>
Tensor where(Pattern pattern, const Args&... args) {
  return detail::call_for_one("where", pattern, {args...});
}

// Reductions over the bracketed axes: `mean("b [s...] c", x)`. Without brackets, over the axes
// that the output lacks.

/// The sum.
template <class... Args>
Tensor sum(Pattern pattern, const Args&... args) {
  return detail::call_for_one("sum", pattern, {args...});
}
/// The product.
template <class... Args>
Tensor prod(Pattern pattern, const Args&... args) {
  return detail::call_for_one("prod", pattern, {args...});
}
/// The mean.
template <class... Args>
Tensor mean(Pattern pattern, const Args&... args) {
  return detail::call_for_one("mean", pattern, {args...});
}
/// The variance, divided by the number of elements.
template <class... Args>
Tensor var(Pattern pattern, const Args&... args) {
  return detail::call_for_one("var", pattern, {args...});
}
/// The square root of `var`: einx's `std`.
template <class... Args>
Tensor stddev(Pattern pattern, const Args&... args) {
  return detail::call_for_one("stddev", pattern, {args...});
}
/// The smallest element.
template <class... Args>
Tensor min(Pattern pattern, const Args&... args) {
  return detail::call_for_one("min", pattern, {args...});
}
/// The largest element.
template <class... Args>
Tensor max(Pattern pattern, const Args&... args) {
  return detail::call_for_one("max", pattern, {args...});
}
/// The logarithm of the sum of the exponentials.
template <class... Args>
Tensor logsumexp(Pattern pattern, const Args&... args) {
  return detail::call_for_one("logsumexp", pattern, {args...});
}
/// How many elements are not zero.
template <class... Args>
Tensor count_nonzero(Pattern pattern, const Args&... args) {
  return detail::call_for_one("count_nonzero", pattern, {args...});
}
/// Whether any element is true.
template <class... Args>
Tensor any(Pattern pattern, const Args&... args) {
  return detail::call_for_one("any", pattern, {args...});
}
/// Whether every element is true.
template <class... Args>
Tensor all(Pattern pattern, const Args&... args) {
  return detail::call_for_one("all", pattern, {args...});
}
/// The coordinates of the first largest element: `argmax("b [h w] -> b [2]", x)`.
template <class... Args>
Tensor argmax(Pattern pattern, const Args&... args) {
  return detail::call_for_one("argmax", pattern, {args...});
}
/// The coordinates of the first smallest element.
template <class... Args>
Tensor argmin(Pattern pattern, const Args&... args) {
  return detail::call_for_one("argmin", pattern, {args...});
}

// Along the bracketed axes.

/// `softmax("b h t [s]", scores)`.
template <class... Args>
Tensor softmax(Pattern pattern, const Args&... args) {
  return detail::call_for_one("softmax", pattern, {args...});
}
/// The logarithm of `softmax`.
template <class... Args>
Tensor log_softmax(Pattern pattern, const Args&... args) {
  return detail::call_for_one("log_softmax", pattern, {args...});
}
/// The values along one bracketed axis in ascending order.
template <class... Args>
Tensor sort(Pattern pattern, const Args&... args) {
  return detail::call_for_one("sort", pattern, {args...});
}
/// The positions that `sort` takes its values from. Equal values keep their order.
template <class... Args>
Tensor argsort(Pattern pattern, const Args&... args) {
  return detail::call_for_one("argsort", pattern, {args...});
}
/// Zero mean and unit variance: `layer_norm("b (g [c]) [s...]", x, axis("g", 32))`. Takes
/// `NormOptions{.epsilon = 1e-6}`.
template <class... Args>
Tensor layer_norm(Pattern pattern, const Args&... args) {
  return detail::call_for_one("layer_norm", pattern, {args...});
}
/// Unit mean square. Takes `NormOptions`.
template <class... Args>
Tensor rms_norm(Pattern pattern, const Args&... args) {
  return detail::call_for_one("rms_norm", pattern, {args...});
}
/// The loss of each row for its integer label: `cross_entropy("b [k], b -> b", logits, labels)`.
/// A third operand is a mask, as for the `cross_entropy` of <einloom/layers.h>.
template <class... Args>
Tensor cross_entropy(Pattern pattern, const Args&... args) {
  return detail::call_for_one("cross_entropy", pattern, {args...});
}

// Indexing. Coordinates address the bracketed axes of the first operand in order. One that is
// negative or too large is an error when the program runs, unless the call ends with
// `IndexOptions{.ignore_out_of_range = true}`.

/// `get_at("[v] c, b t -> b t c", table, tokens)`.
template <class... Args>
Tensor get_at(Pattern pattern, const Args&... args) {
  return detail::call_for_one("get_at", pattern, {args...});
}
/// The first operand with the last written at the coordinates between them:
/// `set_at("b [s] c, t, b t c", cache, positions, keys)`.
template <class... Args>
Tensor set_at(Pattern pattern, const Args&... args) {
  return detail::call_for_one("set_at", pattern, {args...});
}
/// As `set_at`, but adds. Updates to one place accumulate.
template <class... Args>
Tensor add_at(Pattern pattern, const Args&... args) {
  return detail::call_for_one("add_at", pattern, {args...});
}
/// As `add_at`, but subtracts.
template <class... Args>
Tensor subtract_at(Pattern pattern, const Args&... args) {
  return detail::call_for_one("subtract_at", pattern, {args...});
}

// A function of your own.

/// `vmap` of a function that returns a `std::array` or `std::vector` of `count` tensors.
template <std::size_t count, class Function, class... Args>
std::array<Tensor, count> vmap(Pattern pattern, const Function& function, const Args&... args) {
  constexpr std::size_t operands = (0 + ... + !std::is_same_v<Args, AxisSize>);
  const std::initializer_list<detail::Argument> arguments{args...};
  return detail::to_array<count>(
      detail::call_vmap(pattern, detail::spreading(function, std::make_index_sequence<operands>()),
                        arguments, count));
}
/// Applies `function`, written for the bracketed axes alone, across all the others:
/// `vmap("b [c], d [c] -> b d", distance, x, y)`. It is traced once, whatever their sizes.
template <class Function, class... Args>
Tensor vmap(Pattern pattern, const Function& function, const Args&... args) {
  return vmap<1>(pattern, function, args...)[0];
}

// Shape queries. They take no `->`. An operand may also be a `Shape`, or `std::nullopt`.

/// The shape of each operand.
template <class... Args>
std::vector<Shape> solve_shapes(Pattern pattern, const Args&... args) {
  return detail::query_shapes(pattern, std::initializer_list<detail::Argument>{args...});
}
/// The size of each named axis: `solve_axes("b t c", x)["t"]`.
template <class... Args>
SolvedAxes solve_axes(Pattern pattern, const Args&... args) {
  return detail::query_axes(pattern, std::initializer_list<detail::Argument>{args...});
}
/// Whether `solve_shapes` would succeed.
template <class... Args>
bool matches(Pattern pattern, const Args&... args) {
  return detail::query_matches(pattern, std::initializer_list<detail::Argument>{args...});
}

}  // namespace einloom
#pragma GCC visibility pop

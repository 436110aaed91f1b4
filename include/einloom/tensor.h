// Symbolic tensors and their ops. An op computes nothing: it checks its operands and adds nodes
// to the trace that they belong to. Shapes broadcast as in NumPy, and a negative axis counts from
// the end. docs/precision.md has the rules for types, NaN, ties and indices out of range.
#pragma once

#include <einloom/types.h>

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

#pragma GCC visibility push(default)
namespace einloom {

class Subscripts;

/// A value in a trace: a type and a shape, but no data. Cheap to copy.
class Tensor {
 public:
  /// No tensor, for optional operands such as a bias.
  Tensor() = default;

  /// Whether this is a tensor at all.
  bool defined() const { return builder_ != nullptr; }
  /// The type of the elements.
  DType dtype() const;
  /// The size of each axis.
  const Shape& shape() const;
  /// The number of axes.
  int rank() const;
  /// The size of one axis.
  std::int64_t size(WholeNumber axis, Here here = Here::current()) const;

  /// Converted to another type. The same as `cast`.
  Tensor as(DType dtype, Here here = Here::current()) const;

  /// `x[3]`, `x[Slice{1, 5}]`, `x[indices]`, or one of them for each leading axis:
  /// `x[{Slice{}, -1}]`. An integer removes its axis, and a tensor of indices acts as in `take`.
  Tensor operator[](const Subscripts& subscripts) const;

 private:
  friend class detail::Builder;

  std::shared_ptr<detail::Builder> builder_;
  int node_ = 0;
  int result_ = 0;
};

/// Python's `start:stop:step`. Bounds may be negative or left out, and are clipped to the axis.
struct Slice {
  /// The first position.
  OptionalWholeNumber start;
  /// The position at which it ends, which is not included.
  OptionalWholeNumber stop;
  /// The distance between positions. If it is negative, they fall.
  std::int64_t step = 1;
};

/// What stands between the brackets of `x[...]`.
class Subscripts {
 public:
  /// The subscript of one axis.
  struct Item {
    /// From a position, a slice or a tensor of indices.
    Item(std::int64_t position) : position(position) {}
    Item(std::floating_point auto position) = delete;
    Item(Slice slice) : slice(slice) {}
    Item(Tensor indices) : indices(std::move(indices)) {}

    /// What it was made from. The other two are empty.
    ///@{
    std::optional<std::int64_t> position;
    std::optional<Slice> slice;
    Tensor indices;
    ///@}
  };

  /// For the first axis alone, or a list for the leading axes.
  Subscripts(std::int64_t position, Here here = Here::current()) : items_{position}, here_(here) {}
  Subscripts(std::floating_point auto position) = delete;
  Subscripts(Slice slice, Here here = Here::current()) : items_{slice}, here_(here) {}
  Subscripts(Tensor indices, Here here = Here::current()) : items_{indices}, here_(here) {}
  Subscripts(std::initializer_list<Item> items, Here here = Here::current())
      : items_(items), here_(here) {}

 private:
  friend class Tensor;

  std::vector<Item> items_;
  Here here_;
};

/// A tensor or a number, as the operand of an elementwise op. A number takes the type of the
/// tensors beside it, except that a floating-point number turns integers into f32.
struct Operand {
  /// From a tensor, or from a number of any built-in type.
  Operand(Tensor tensor, Here here = Here::current()) : tensor(std::move(tensor)), here(here) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number number, Here here = Here::current())
      : number(static_cast<double>(number)),
        number_type(std::is_same_v<Number, bool> ? DType::boolean
                    : std::is_integral_v<Number> ? DType::i32
                                                 : DType::f32),
        here(here) {}

  /// The tensor, unless it is a number.
  Tensor tensor;
  /// The number, if it is one.
  std::optional<double> number;
  /// Whether the number was written as a bool, an integer or a float.
  DType number_type = DType::f32;
  /// Where it was written.
  Here here;
};

/// One axis, a list of axes, or `all_axes`.
struct Axes {
  /// From `1`, `{0, -1}`, a vector or `all_axes`.
  Axes(int axis) : list(std::vector<int>{axis}) {}
  Axes(std::floating_point auto axis) = delete;  // to compare with a number, use `maximum`
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}
  constexpr Axes(std::nullopt_t /*all*/) {}

  /// The axes. By default, all.
  std::optional<std::vector<int>> list;
};

/// Every axis of the operand.
inline constexpr std::nullopt_t all_axes = std::nullopt;

// Movement.

/// The same elements in another shape, in which one size may be -1.
Tensor reshape(Tensor x, const Shape& shape, Here here = Here::current());
/// Axis i of the result is axis `axes[i]` of `x`, as in NumPy's `transpose`.
Tensor permute(Tensor x, const std::vector<int>& axes, Here here = Here::current());
/// `x` broadcast to `shape`.
Tensor expand(Tensor x, const Shape& shape, Here here = Here::current());
/// The pieces joined along an existing axis.
Tensor cat(const std::vector<Tensor>& pieces, WholeNumber axis, Here here = Here::current());
/// Pieces of one shape, joined along a new axis at the position `axis` of the result.
Tensor stack(const std::vector<Tensor>& pieces, WholeNumber axis = 0, Here here = Here::current());
/// Pieces of the given sizes, which must add up to the size of `axis`.
std::vector<Tensor> split(Tensor x, const Shape& sizes, WholeNumber axis,
                          Here here = Here::current());
/// A slice along one axis.
Tensor slice(Tensor x, WholeNumber axis, Slice range, Here here = Here::current());
/// The elements in reverse order along `axes`.
Tensor flip(Tensor x, const Axes& axes, Here here = Here::current());
/// Moves the element at i to `(i + shift) mod n`.
Tensor roll(Tensor x, WholeNumber shift, WholeNumber axis, Here here = Here::current());

// Elementwise.

/// Converted to another type. Floats truncate toward zero as integers.
Tensor cast(Tensor x, DType dtype, Here here = Here::current());
/// The same values, through which no gradient flows.
Tensor detach(Tensor x, Here here = Here::current());

/// Arithmetic. `/` always gives a float.
///@{
Tensor operator+(Operand a, Operand b);
Tensor operator-(Operand a, Operand b);
Tensor operator*(Operand a, Operand b);
Tensor operator/(Operand a, Operand b);
Tensor operator-(Operand x);
///@}

/// `x = x + y`, and so on. Only the variable changes: other copies of the tensor keep its value.
///@{
Tensor& operator+=(Tensor& x, Operand y);
Tensor& operator-=(Tensor& x, Operand y);
Tensor& operator*=(Tensor& x, Operand y);
Tensor& operator/=(Tensor& x, Operand y);
///@}

/// Comparisons, which give bool.
///@{
Tensor operator<(Operand a, Operand b);
Tensor operator<=(Operand a, Operand b);
Tensor operator>(Operand a, Operand b);
Tensor operator>=(Operand a, Operand b);
Tensor operator==(Operand a, Operand b);
Tensor operator!=(Operand a, Operand b);
///@}

/// Logic, in which anything but zero is true.
///@{
Tensor operator&&(Operand a, Operand b);
Tensor operator||(Operand a, Operand b);
Tensor operator!(Operand x);
///@}

/// `a / b` rounded down. An integer divided by 0 gives 0.
Tensor floor_divide(Operand a, Operand b);
/// What `floor_divide` leaves over. It has the sign of `b`, as Python's `%`.
Tensor remainder(Operand a, Operand b);
/// The angle of the point (x, y), from -π to π.
Tensor atan2(Operand y, Operand x);
/// `base` to the power of `exponent`, as a float.
Tensor pow(Operand base, Operand exponent);
/// The larger operand, or NaN if either is.
Tensor maximum(Operand a, Operand b);
/// The smaller operand, or NaN if either is.
Tensor minimum(Operand a, Operand b);
/// `log(exp(a) + exp(b))` without overflow.
Tensor logaddexp(Operand a, Operand b);
/// `if_true` where `condition` holds, else `if_false`. The other operand's value has no effect.
Tensor where(Operand condition, Operand if_true, Operand if_false);
/// `x` limited to the range from `low` to `high`.
Tensor clamp(Operand x, Operand low, Operand high);

/// The functions of <cmath>. All but `abs` give a float.
///@{
Tensor abs(Tensor x, Here here = Here::current());
Tensor exp(Tensor x, Here here = Here::current());
Tensor expm1(Tensor x, Here here = Here::current());
Tensor log(Tensor x, Here here = Here::current());
Tensor log1p(Tensor x, Here here = Here::current());
Tensor sqrt(Tensor x, Here here = Here::current());
Tensor sin(Tensor x, Here here = Here::current());
Tensor cos(Tensor x, Here here = Here::current());
Tensor tanh(Tensor x, Here here = Here::current());
Tensor erf(Tensor x, Here here = Here::current());
///@}
/// `1 / sqrt(x)`.
Tensor rsqrt(Tensor x, Here here = Here::current());
/// A whole number of the type of `x`: the next below, the next above, or the nearest, with ties to
/// even. No gradient passes.
///@{
Tensor floor(Tensor x, Here here = Here::current());
Tensor ceil(Tensor x, Here here = Here::current());
Tensor round(Tensor x, Here here = Here::current());
///@}

// Activations.

/// `max(x, 0)`.
Tensor relu(Tensor x, Here here = Here::current());
/// `x` where it is positive, else `slope * x`.
Tensor leaky_relu(Tensor x, double slope = 0.01, Here here = Here::current());
/// `x` where it is positive, else `exp(x) - 1`.
Tensor elu(Tensor x, Here here = Here::current());
/// `1 / (1 + exp(-x))`.
Tensor sigmoid(Tensor x, Here here = Here::current());
/// `x * sigmoid(x)`.
Tensor silu(Tensor x, Here here = Here::current());
/// `log(1 + exp(x))`.
Tensor softplus(Tensor x, Here here = Here::current());
/// The exact GELU: PyTorch's default, and ggml's `ggml_gelu_erf`.
Tensor gelu(Tensor x, Here here = Here::current());
/// GELU approximated with tanh: GPT-2's, and ggml's `ggml_gelu`.
Tensor gelu_tanh(Tensor x, Here here = Here::current());
/// `x * sigmoid(1.702 * x)`: CLIP's, and ggml's `ggml_gelu_quick`.
Tensor gelu_quick(Tensor x, Here here = Here::current());

// Reductions.

/// Options of the reductions.
struct ReduceOptions {
  /// Whether the reduced axes stay, with size 1.
  bool keepdims = false;
};

/// Reductions over `axes`. `var` and `stddev` divide by the number of elements.
///@{
Tensor sum(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
           Here here = Here::current());
Tensor prod(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
            Here here = Here::current());
Tensor mean(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
            Here here = Here::current());
Tensor var(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
           Here here = Here::current());
Tensor stddev(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
              Here here = Here::current());
Tensor min(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
           Here here = Here::current());
Tensor max(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
           Here here = Here::current());
Tensor all(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
           Here here = Here::current());
Tensor any(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
           Here here = Here::current());
Tensor logsumexp(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
                 Here here = Here::current());
///@}

/// The position of the first extreme. Over several axes, it counts through them in the order given.
///@{
Tensor argmax(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
              Here here = Here::current());
Tensor argmin(Tensor x, const Axes& axes = all_axes, ReduceOptions options = {},
              Here here = Here::current());
///@}

/// The running sum along `axis`, in the type that `sum` gives.
Tensor cumsum(Tensor x, WholeNumber axis, Here here = Here::current());

/// `exp(x)` scaled so that it sums to 1 over `axes`.
Tensor softmax(Tensor x, const Axes& axes = -1, Here here = Here::current());
/// The logarithm of `softmax`, without underflow.
Tensor log_softmax(Tensor x, const Axes& axes = -1, Here here = Here::current());

// Indexing by tensors. An index that is negative or too large is an error when the program runs.

/// Options of the ops that take indices.
struct IndexOptions {
  /// Whether an index out of range, such as a padding of -1, reads 0 and writes nothing.
  bool ignore_out_of_range = false;
};

/// Whole slices of `x` by position: `axis` is replaced by the axes of `indices`.
Tensor take(Tensor x, Tensor indices, WholeNumber axis = 0, IndexOptions options = {},
            Here here = Here::current());
/// Single elements: `result[i][j] = x[i][indices[i][j]]` for axis 1. `indices` has the rank of `x`,
/// and its other axes broadcast to those of `x`.
Tensor gather(Tensor x, Tensor indices, WholeNumber axis, IndexOptions options = {},
              Here here = Here::current());
/// `x` with `updates` written where `gather` would read. Of two updates to one place the later
/// wins.
Tensor scatter(Tensor x, Tensor indices, Operand updates, WholeNumber axis,
               IndexOptions options = {}, Here here = Here::current());

/// How `scatter_reduce` merges the updates to one place.
struct ScatterOptions {
  /// The reductions on offer.
  enum class Reduction { sum, prod, mean, min, max };

  /// Which of them merges the updates.
  Reduction reduction = Reduction::sum;
  /// Whether the old value takes part. Places without an update keep it either way.
  bool include_old = true;
  /// As in `IndexOptions`.
  bool ignore_out_of_range = false;
};

/// As `scatter`, but the updates to one place are merged.
Tensor scatter_reduce(Tensor x, Tensor indices, Operand updates, WholeNumber axis,
                      ScatterOptions options = {}, Here here = Here::current());

// Sorting.

/// Values in order, and the positions that they came from.
struct Sorted {
  /// The values, in order.
  Tensor values;
  /// The i32 position of each along the sorted axis of the operand.
  Tensor indices;
};

/// Options of `sort`.
struct SortOptions {
  /// Whether the largest comes first.
  bool descending = false;
};

/// A stable sort along `axis`, with NaN as the largest value.
Sorted sort(Tensor x, WholeNumber axis = -1, SortOptions options = {}, Here here = Here::current());
/// The `k` largest values along `axis`, largest first.
Sorted top_k(Tensor x, WholeNumber k, WholeNumber axis = -1, Here here = Here::current());

// Derivatives.

/// The gradient of the scalar `y` by each of `xs`, as tensors of the same trace. Throws if `y`
/// does not depend on one of them in a differentiable way.
std::vector<Tensor> gradients(Tensor y, const std::vector<Tensor>& xs, Here here = Here::current());

/// The values of `y`, with a gradient of your own. `backward` gets the f32 gradient of the result,
/// and returns that of each of `xs`, or `{}` for none. No gradient passes through the ops that made
/// `y`. `backward` is traced once, within this call, and may use any tensor of the trace.
Tensor custom_gradient(Tensor y, const std::vector<Tensor>& xs,
                       const std::function<std::vector<Tensor>(Tensor)>& backward,
                       Here here = Here::current());
/// The same for one `x`: `custom_gradient(round(x), x, [](Tensor dy) { return dy; })`.
Tensor custom_gradient(Tensor y, Tensor x, const std::function<Tensor(Tensor)>& backward,
                       Here here = Here::current());

}  // namespace einloom
#pragma GCC visibility pop

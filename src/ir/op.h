// The ops of a graph and their attributes. The comment on an op gives its inputs, its attribute
// and its result. Nothing broadcasts: that is `expand`. Only sources, movement, `gather`, a
// replacing `scatter` and `cast` hold f16 and bf16: what computes takes f32, i32 or bool.
#pragma once

#include <einloom/array.h>

#include <bit>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "base/shape.h"
#include "ir/scalar.h"

namespace einloom::ir {

enum class Op {
  // Sources.
  input,     // InputSlot
  literal,   // Literal: one value in every element
  constant,  // Constant
  iota,      // Type: i32[n], counting from 0
  random,    // key i32[2]; RandomStream: f32, uniform on [0, 1), as in base/random.h

  // Elementwise.
  scalar,      // operands of one shape; Scalar
  cast,        // x; DType
  detach,      // x
  dequantize,  // u8[... row bytes]; Quantized: f32

  // Marks, whose result is their first input.
  barrier,  // x: never merged with anything, and no work on the result may start before this place
  // y, then pairs of an x and the gradient of y by that x, which the backward pass uses in place of
  // y's own. The axes of y, if any, are the first of each x, and number separate cases.
  known_gradient,
  // y, a stand-in for y's gradient, then pairs of an x and its gradient as a function of the
  // stand-in. The backward pass repeats the nodes of that function on the real gradient.
  custom_gradient,
  checked_index,  // i32; Bound: whoever runs the graph reports an element outside [0, size)

  // Movement.
  reshape,  // x; Type
  expand,   // x; Type, of the same rank, in which axes of size 1 may grow
  permute,  // x; AxisList: result axis i is the input's axes[i]
  flip,     // x; AxisList
  slice,    // x; Lattice: the elements on it
  pad,      // x; Padding: x on a lattice, and a value everywhere else
  concat,   // pieces; AxisList of one

  // Indexing. An index outside [0, n) gathers zeros and scatters nothing.
  gather,   // x[b n c], i32[b m]: [b m c]
  scatter,  // x[b n c], i32[b m], updates[b m c]; Combine: [b n c], updated in the order of m

  reduce,   // x; Reduction: the reduced axes keep size 1
  matmul,   // f32[batch... m k], f32[batch... n k]: [batch... m n]
  argsort,  // x[... n]; SortOrder: i32[... n], stable, with NaN as the largest

  // Composites: f32 ops with a body made of the ops above (ops/composites.h).
  softmax,        // x[... n]
  log_softmax,    // x[... n]
  logsumexp,      // x[... n]: [... 1]
  argmax,         // number[... n]: i32[... 1], the first NaN or else the first largest
  cumsum,         // number[... n]
  layer_norm,     // x[... n]; Epsilon
  rms_norm,       // x[... n]; Epsilon
  cross_entropy,  // logits[... n], i32[... 1]: [... 1], NaN for a label outside [0, n)
  rope,           // x[b t h d], positions i32[b|1 t]; Rope
  // x[b t+k-1 c], w[b k c], and optionally bool[b t k], for whether each tap counts: [b t c], the
  // sum over j of x[t + j] w[j]
  short_convolution,
  // q[b t h d], k[b s g d], v[b s g e], offset i32[], and those of `Attention::Slots`;
  // Attention: out[b t h e] and the scores' logsumexp [b h t]. If causal, query i sees the keys
  // up to i + offset. A query that sees no key, and no sink, gives zeros in both results.
  attention,
  // out, logsumexp, out's gradient, then the inputs of `attention`; Attention: dq, dk, dv
  attention_gradient,
  // x[t u|1 k], w[e n k], i32[t u]; Experts: [t u n], or [t 1 n] if it sums over u. Each row is
  // multiplied with the matrix that its index picks. An index outside [0, e) gives zeros.
  expert_matmul,
  expert_weight_gradient,  // x[t u|1 k], y[t u|1 n], i32[t u]; Experts: [e n k]
  // The inputs of `Recurrence::Slots`; Recurrence: out[b t h v] and the last state [b h v k], as
  // `linear_recurrence` in einloom/layers.h gives them.
  recurrence,
  // The gradients of its two results, then the inputs of `recurrence`; Recurrence: the gradient by
  // each of those but the last.
  recurrence_gradient,
  interpolate,                  // x[b c spatial...]; Resampling: [b c size...]
  convolution,                  // x[b c input...], w[o c/groups kernel...]; Window: [b o output...]
  transposed_convolution,       // y[b o output...], w; Window: [b c input...]
  convolution_weight_gradient,  // x, y; Window: as w
  max_pool,                     // x[b c input...]; Window: [b c output...]
  max_pool_gradient,            // x, y's gradient; Window: as x, to each window's `argmax`
  average_pool,                 // x; Window: padding counts as zeros
  average_pool_gradient,        // y's gradient; Window: as x
};

std::string_view name_of(Op op);
constexpr bool is_composite(Op op) { return op >= Op::softmax; }

/// A double that compares by its bits, so that NaN equals itself and -0 differs from 0.
struct Exact {
  double value = 0;
  bool operator==(const Exact& other) const {
    return std::bit_cast<std::uint64_t>(value) == std::bit_cast<std::uint64_t>(other.value);
  }
};

struct InputSlot {
  int index = 0;  // into Graph::inputs
  Type type;
  bool operator==(const InputSlot&) const = default;
};

struct Literal {
  Exact fill;
  Type type;
  bool operator==(const Literal&) const = default;
};

struct Constant {
  std::shared_ptr<const Array> array;
  bool operator==(const Constant& other) const { return *array == *other.array; }
};

struct RandomStream {
  int stream = 0;
  Shape shape;
  bool operator==(const RandomStream&) const = default;
};

struct Quantized {
  std::string format;  // as ggml names it: "q4_K"
  Shape shape;         // of the values
  bool operator==(const Quantized&) const = default;
};

struct Bound {
  std::int64_t size = 0;
  bool operator==(const Bound&) const = default;
};

struct AxisList {
  std::vector<int> axes;
  bool operator==(const AxisList&) const = default;
};

/// Along each axis, `count` positions from `start`, a positive `step` apart.
struct Lattice {
  Shape start, step, count;
  bool operator==(const Lattice&) const = default;
};

struct Padding {
  Lattice lattice;  // where the input lies in the result
  Shape shape;      // of the result
  Exact fill;
  bool operator==(const Padding&) const = default;
};

/// How two values merge. `replace` keeps the later one, and is for `scatter` only.
enum class Combine { sum, product, min, max, replace };
std::string_view name_of(Combine combine);
/// The function that merges two values. `replace` has none.
Scalar scalar_of(Combine combine);
/// What a reduction of no elements gives.
double identity_of(Combine combine, DType dtype);

struct Reduction {
  Combine combine = Combine::sum;
  std::vector<int> axes;  // ascending
  bool operator==(const Reduction&) const = default;
};

enum class SortOrder { ascending, descending };

struct Epsilon {
  double value = 0;
  bool operator==(const Epsilon&) const = default;
};

struct Rope {
  double base = 0;
  std::int64_t dimensions = 0;   // how many leading channels of a head rotate
  bool interleaved = false;      // pairs are neighbours, not the two halves
  std::vector<double> divisors;  // of each pair's angle, or none
  bool operator==(const Rope&) const = default;
};

struct Attention {
  double scale = 1;
  bool causal = false;
  double cap = 0;  // none if 0
  bool has_first_keys = false, has_sinks = false, has_slopes = false;

  /// Where the optional inputs are, in this order. 0 for one that is missing.
  struct Slots {
    int bias = 0;        // [b|1 h|1 t|1 s]
    int first_keys = 0;  // i32[b|1 t]
    int sinks = 0;       // [b|1 h]
    // [b|1 h]: factors on the bias, whose -infinity stays. Without a bias, on -|i + s - t - j|.
    int slopes = 0;
  };
  /// For an `attention` node with this many inputs.
  Slots slots(std::size_t inputs) const;
  /// Whether it has nothing but a scale, causality and a bias.
  bool is_plain() const { return cap == 0 && !has_first_keys && !has_sinks && !has_slopes; }
  bool operator==(const Attention&) const = default;
};

struct Experts {
  std::int64_t count = 0;
  bool sums = false;
  bool operator==(const Experts&) const = default;
};

struct Recurrence {
  bool erases = false, has_rates = false;

  /// Where the inputs are. 0 for an optional one that is missing.
  struct Slots {
    static constexpr int query = 0, key = 1;  // [b t g k]
    static constexpr int value = 2;           // [b t h v]
    static constexpr int decay = 3;           // [b t h k|1], or with rates, steps [b t h 1]
    static constexpr int state = 4;           // [b h v k]
    int probe = 0, erase = 0;                 // [b t h k]
    int rates = 0;                            // [b 1 h k]
    int starts = 0;                           // bool[b t 1 1], always there and the last
  };
  Slots slots() const;
  bool operator==(const Recurrence&) const = default;
};

/// As `interpolate` in einloom/layers.h.
struct Resampling {
  enum class Mode { nearest, nearest_exact, linear, cubic };

  Shape size;  // of each spatial axis of the result
  Mode mode = Mode::nearest;
  bool align_corners = false;
  bool operator==(const Resampling&) const = default;
};

/// A kernel sliding over the spatial axes. Each member has an entry for each of them.
struct Window {
  Shape input, kernel, stride, padding, dilation;
  std::int64_t groups = 1;

  Shape output() const;
  bool operator==(const Window&) const = default;
};

using Attributes =
    std::variant<std::monostate, InputSlot, Literal, Constant, RandomStream, Scalar, DType,
                 Quantized, Type, Bound, AxisList, Lattice, Padding, Combine, Reduction, SortOrder,
                 Epsilon, Rope, Attention, Experts, Recurrence, Resampling, Window>;

}  // namespace einloom::ir

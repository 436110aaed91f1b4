// The recurrent layers, which are all one linear recurrence, and the ops that go with them.
#include <algorithm>
#include <cmath>

#include "lift/rule.h"

namespace einloom::lift {
namespace {

/// Each step adds nodes to the graph.
constexpr std::int64_t most_steps = 1 << 16;

/// Halving keeps the work of the slices, and of their gradients, near linear in the length.
void add_steps(Tensor x, std::vector<Tensor>& steps) {
  const std::int64_t length = x.shape()[2];
  if (length == 1) return steps.push_back(x);
  for (const Tensor& half : split(x, {length / 2, length - length / 2}, 2)) add_steps(half, steps);
}

/// `x[b t h d]` as a row `[b h 1 d]` for each token.
std::vector<Tensor> by_token(Tensor x) {
  std::vector<Tensor> steps;
  if (x.defined()) add_steps(permute(x, {0, 2, 1, 3}), steps);
  return steps;
}

/// For each token and head, with the state S as a matrix of values by keys:
///
///     S = S diag(decay) + (S probe) eraseᵀ + value keyᵀ,    output = S query
struct Recurrence {
  /// `[b h v k]`.
  Tensor state;
  /// `[b t h k]`, or `[b t h v]`. The decay may be one number for each head.
  Tensor decay, key, value, query;
  /// Both or neither.
  Tensor probe, erase;
  /// The output is of the state before the token.
  bool reads_first = false;
};

struct Unrolled {
  /// `[b t h v]`.
  Tensor outputs;
  /// After each token.
  std::vector<Tensor> states;
};

/// With `by_matrix`, the state is multiplied by diag(decay) + probe eraseᵀ. That takes more work,
/// but shows the referee that an error in the state shrinks. In the other form the error reaches
/// the new state twice, and so seems to grow with each token.
Unrolled unroll(const Use& x, const Recurrence& layer, bool by_matrix = false) {
  const Shape& keys = layer.key.shape();
  const std::int64_t width = layer.value.shape()[3];
  x.require(keys[1] > 0 && keys[1] <= most_steps, "from 1 to 65536 tokens");
  const auto fits = [&](const Tensor& one, std::int64_t last) {
    return !one.defined() || one.shape() == Shape{keys[0], keys[1], keys[2], last};
  };
  x.require(layer.state.shape() == Shape{keys[0], keys[2], width, keys[3]} &&
                (fits(layer.decay, keys[3]) || fits(layer.decay, 1)) && fits(layer.value, width) &&
                fits(layer.query, keys[3]) && fits(layer.probe, keys[3]) &&
                fits(layer.erase, keys[3]),
            "sources with the same tokens and heads");

  const std::vector<Tensor> decay = by_token(layer.decay), key = by_token(layer.key),
                            value = by_token(layer.value), query = by_token(layer.query),
                            probe = by_token(layer.probe), erase = by_token(layer.erase);
  const Tensor diagonal = by_matrix ? x.counting(keys[3], 2) == x.counting(keys[3], 3) : Tensor();
  const auto faded = [&](Tensor state, std::size_t t) {
    if (probe.empty()) return state * decay[t];
    if (!by_matrix) return state * decay[t] + matmul(state, probe[t]) * erase[t];
    return matmul(state, where(diagonal, decay[t], 0) + transposed(erase[t]) * probe[t]);
  };
  Unrolled unrolled;
  std::vector<Tensor> outputs;
  Tensor state = layer.state;
  for (std::size_t t = 0; t < key.size(); ++t) {
    Tensor next = faded(state, t) + transposed(value[t]) * key[t];
    outputs.push_back(matmul(query[t], layer.reads_first ? state : next));
    unrolled.states.push_back(state = next);
  }
  unrolled.outputs = permute(cat(outputs, 2), {0, 2, 1, 3});
  return unrolled;
}

/// These ops give their outputs and then states, in one tensor.
Tensor packed(const Use& x, std::vector<Tensor> pieces) {
  for (Tensor& piece : pieces) piece = reshape(piece, {type_of(piece).elements()});
  return reshape(cat(pieces, 0), x.shape());
}

/// The slots for states that follow the outputs of SSM_SCAN and GATED_DELTA_NET.
struct Snapshots {
  Snapshots(const Use& x, bool is_scan) : newest_first(is_scan || x.integer(0) != 0) {
    const Shape& values = x[is_scan ? 1 : 2].shape();
    tokens = values[1];
    start = element_count(values);
    size = values[0] * values[2] * values[3] * (is_scan ? x[0].shape()[3] : values[3]);
    count = x.quotient(element_count(x.shape()) - start, size);
    // Before it was a parameter, a scan had one slot, and a delta net as many as its state.
    const bool is_implied = x.integer(0) == 0 && (!is_scan || count == 1);
    x.require(size > 0 && count > 0 && (is_implied || count == x.integer(0)),
              "a result with room for K states");
  }

  Tensor after_outputs(const Use& x, const Unrolled& unrolled) const {
    const std::int64_t kept = std::min(count, tokens);
    std::vector<Tensor> pieces(unrolled.states.end() - kept, unrolled.states.end());
    if (kept < count) pieces.insert(pieces.begin(), x.filled(0, {(count - kept) * size}));
    if (newest_first) std::ranges::reverse(pieces);
    pieces.insert(pieces.begin(), unrolled.outputs);
    return packed(x, pieces);
  }

  /// The elements of these slots.
  Stretch slots(std::int64_t first, std::int64_t end) const {
    return {start + first * size, start + std::max(first, end) * size};
  }

  bool newest_first;
  std::int64_t tokens = 0, start = 0, size = 0, count = 0;
};

/// Each place along `axis` as many times in a row as makes `size`.
Tensor each_repeated(const Use& x, Tensor few, int axis, std::int64_t size) {
  Shape once = few.shape();
  Shape all = once;
  all[axis] = size;
  once.insert(once.begin() + axis + 1, 1);
  Shape repeated = once;
  repeated[axis + 1] = x.quotient(size, once[axis]);
  return reshape(expand(reshape(few, once), repeated), all);
}

// Mamba 1 and 2: states[slots h v k], x[b t h v], dt[1 b t h], A[1 1 h k|1], B and C [b t g k].
Tensor selective_scan(const Use& x) {
  const Shape& shape = x[1].shape();
  x.require(x[2].shape() == Shape{1, shape[0], shape[1], shape[2]}, "a step for each head");
  const Snapshots snapshots(x, true);
  Tensor step = softplus(reshape(x[2], {shape[0], shape[1], shape[2], 1}));
  return snapshots.after_outputs(x,
                                 unroll(x, {.state = take(x[0], reshape(x.indices(6), {shape[0]})),
                                            .decay = exp(step * x[3]),
                                            .key = each_repeated(x, x[4], 2, shape[2]),
                                            .value = x[1] * step,
                                            .query = each_repeated(x, x[5], 2, shape[2])}));
}

// The heads of the keys repeat as a whole, unlike their sequences.
template <bool by_matrix>
Tensor gated_delta_net(const Use& x) {
  const Shape& shape = x[2].shape();
  const Snapshots snapshots(x, false);
  const auto shared = [&](Tensor few) {
    return x.tiled(each_repeated(x, few, 0, shape[0]), shape);
  };
  x.require(x[0].shape()[1] == shape[1] && x[0].shape()[3] == shape[3] &&
                x[1].shape()[1] == shape[1] && x[1].shape()[3] == shape[3] &&
                x[4].shape() == Shape{shape[0], shape[1], shape[2], 1},
            "a query, a key and a rate for each token");
  // A state with several slots for each sequence starts from the first.
  const std::int64_t slots = x.quotient(type_of(x[5]).elements(), snapshots.size);
  x.require(slots == 1 || (slots == snapshots.count && !snapshots.newest_first),
            "a state for each head");
  Tensor states = reshape(x[5], {shape[0], slots, snapshots.size / shape[0]});
  Tensor state = reshape(slice(states, 1, {0, 1}), {shape[0], shape[2], shape[3], shape[3]});
  Tensor key = shared(x[1]);
  Tensor decay = exp(x[3]);
  return snapshots.after_outputs(
      x, unroll(x,
                {.state = state,
                 .decay = decay,
                 .key = key,
                 .value = x[2] * x[4],
                 .query = shared(x[0]) / std::sqrt(static_cast<double>(shape[3])),
                 .probe = key * decay,
                 .erase = -key * x[4]},
                by_matrix));
}

/// The RWKV ops have `[1 tokens h d]` for all sequences together, and a row of state for each.
class Sequences {
 public:
  Sequences(const Use& x, std::size_t state_source) : x_(x) {
    const Shape& shape = x[0].shape();
    const std::int64_t count = x[state_source].shape()[2];
    shape_ = {count, x.quotient(shape[1], count), shape[2], shape[3]};
    state = reshape(x[state_source], {count, shape[2], shape[3], shape[3]});
  }

  /// A source as `[b t h d]`.
  Tensor operator[](std::size_t source) const { return reshape(x_[source], shape_); }

  Tensor state;

 private:
  const Use& x_;
  Shape shape_;
};

// Its state is stored as keys by values.
Tensor gated_linear_attention(const Use& x) {
  const Sequences s(x, 4);
  const Unrolled unrolled = unroll(x, {.state = transposed(s.state),
                                       .decay = s[3],
                                       .key = s[0],
                                       .value = s[1],
                                       .query = s[2] * x.real(0)});
  return packed(x, {unrolled.outputs, transposed(unrolled.states.back())});
}

// So is this one. A token's own key and value count with a bonus, and not through the state.
Tensor rwkv_6(const Use& x) {
  const Sequences s(x, 5);
  const Unrolled unrolled = unroll(x, {.state = transposed(s.state),
                                       .decay = s[4],
                                       .key = s[0],
                                       .value = s[1],
                                       .query = s[2],
                                       .reads_first = true});
  Tensor bonus = reshape(x[3], {x[0].shape()[2], x[0].shape()[3]});
  Tensor own = sum(s[2] * bonus * s[0], 3, {.keepdims = true}) * s[1];
  return packed(x, {unrolled.outputs + own, transposed(unrolled.states.back())});
}

template <bool by_matrix>
Tensor rwkv_7(const Use& x) {
  const Sequences s(x, 6);
  const Unrolled unrolled = unroll(x,
                                   {.state = s.state,
                                    .decay = s[1],
                                    .key = s[2],
                                    .value = s[3],
                                    .query = s[0],
                                    .probe = s[4],
                                    .erase = s[5]},
                                   by_matrix);
  return packed(x, {unrolled.outputs, unrolled.states.back()});
}

// lines[1 b c t+k-1] and kernels[1 1 c k] give [1 b t c].
Tensor short_convolution(const Use& x) {
  const std::int64_t taps = x[1].shape()[3];
  const std::int64_t tokens = x[0].shape()[3] - taps + 1;
  x.require(x[1].shape() == Shape{1, 1, x[0].shape()[2], taps} && taps > 0 && taps <= most_steps &&
                tokens >= 0,
            "a kernel for each channel");
  Tensor total;
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    Tensor term = slice(x[0], 3, {tap, tap + tokens}) * slice(x[1], 3, {tap, tap + 1});
    total = total.defined() ? total + term : term;
  }
  return transposed(total);
}

/// Source 0 of SOLVE_TRI, without what lies above its diagonal.
Tensor lower_triangle(const Use& x) {
  const Shape& shape = x.like_result(1).shape();
  x.require(x[0].shape() == Shape{shape[0], shape[1], shape[2], shape[2]} && shape[2] > 0 &&
                shape[2] <= most_steps,
            "a square matrix for each right side");
  return where(x.counting(shape[2], 3) <= x.counting(shape[2], 2), x[0], 0);
}

/// The solution of `lower[b h n n]` times it being `sides[b h n k]`, row by row.
Tensor substituted(Tensor lower, Tensor sides) {
  std::vector<Tensor> rows, wanted;
  add_steps(lower, rows);
  add_steps(sides, wanted);
  Tensor columns;
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    Tensor rest = i == 0 ? wanted[i] : wanted[i] - matmul(slice(rows[i], 3, {0, i}), columns);
    Tensor column = transposed(rest / slice(rows[i], 3, {i, i + 1}));
    columns = i == 0 ? column : cat({columns, column}, 3);
  }
  return transposed(columns);
}

// Errors that substitution passes from row to row may cancel, which the referee cannot see. So it
// gets the solution as a correction: the inverse times a residual, which has the kernel's rounding.
Tensor refined_solution(const Use& x) {
  Tensor lower = lower_triangle(x);
  const std::int64_t size = x.shape()[2];
  Tensor identity = (x.counting(size, 3) == x.counting(size, 2)).as(DType::f32);
  Tensor inverse = detach(substituted(lower, expand(identity, lower.shape())));
  Tensor first = detach(substituted(lower, x[1]));
  return first + matmul(inverse, transposed(x[1] - matmul(lower, transposed(first))));
}

constexpr Rule recurrent_table[] = {
    {"SSM_CONV", short_convolution},
    {"SSM_SCAN", selective_scan},
    {"GATED_DELTA_NET", gated_delta_net<true>},
    {"GATED_LINEAR_ATTN", gated_linear_attention},
    {"RWKV_WKV6", rwkv_6},
    {"RWKV_WKV7", rwkv_7<true>},
    {"SOLVE_TRI", refined_solution},
};

constexpr Rule recurrent_shortcut_table[] = {
    {"GATED_DELTA_NET", gated_delta_net<false>},
    {"RWKV_WKV7", rwkv_7<false>},
    {"SOLVE_TRI", [](const Use& x) { return substituted(lower_triangle(x), x[1]); }},
};

}  // namespace

std::span<const Rule> recurrent_rules() { return recurrent_table; }
std::span<const Rule> recurrent_shortcut_rules() { return recurrent_shortcut_table; }

// With more tokens than slots, a delta net promises only the newest state.
Stretch optional_elements(Builder& builder, const Node& node, std::span<const Tensor> sources) {
  const bool is_scan = node.op == "SSM_SCAN";
  if (!is_scan && node.op != "GATED_DELTA_NET") return {};
  const Snapshots s(Use(builder, node, sources), is_scan);
  if (!s.newest_first) return s.slots(0, s.count - s.tokens);
  return s.slots(!is_scan && s.tokens > s.count ? 1 : s.tokens, s.count);
}

}  // namespace einloom::lift

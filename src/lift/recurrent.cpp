// The recurrent layers, which are all one linear recurrence, and the ops that go with them.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "lift/layers.h"
#include "lift/rule.h"
#include "ops/composites.h"
#include "ops/short_convolution.h"

namespace einloom::lift {
namespace {

/// Each step adds nodes to the graph.
constexpr std::int64_t most_steps = 1 << 16;

/// `x[b t h d]` as a row `[b h 1 d]` for each token.
std::vector<Tensor> by_token(Tensor x) {
  return x.defined() ? steps_of(permute(x, {0, 2, 1, 3})) : std::vector<Tensor>();
}

/// The operands of `linear_recurrence`, with a state for each head.
struct Recurrence {
  /// `[b h v k]`.
  Tensor state;
  /// `[b t h k|1]`, `[b t g k]`, `[b t h v]` and `[b t g k]`.
  Tensor decay, key, value, query;
  /// Both or neither.
  Tensor probe, erase;
  /// `[1 1 h k]`, if the decay holds time steps.
  Tensor rates;
  /// The output is of the state before the token.
  bool reads_first = false;
};

struct Solved {
  /// `[b t h v]`.
  Tensor outputs;
  /// After each of the last tokens.
  std::vector<Tensor> states;
};

/// How a rule works out its recurrence: for the referee, or for speed.
struct Method {
  bool unrolls = false;
  /// If it does not: as in `lift_recurrent`.
  Tensor starts;
};

void check_recurrence(const Operands& x, const Recurrence& layer) {
  const Shape& values = layer.value.shape();
  const Shape& keys = layer.key.shape();
  const auto fits = [&](const Tensor& one, std::int64_t last) {
    return !one.defined() || one.shape() == Shape{values[0], values[1], values[2], last};
  };
  x.require(values[1] > 0, "a token");
  x.require(layer.state.shape() == Shape{values[0], values[2], values[3], keys[3]} &&
                keys[0] == values[0] && keys[1] == values[1] && layer.query.shape() == keys &&
                (fits(layer.decay, keys[3]) || fits(layer.decay, 1)) &&
                fits(layer.probe, keys[3]) && fits(layer.erase, keys[3]),
            "sources with the same tokens and heads");
  x.quotient(values[2], keys[2]);
}

/// The state is multiplied by diag(decay) + probe eraseᵀ. That takes more work than the composite's
/// body, but shows the referee that an error in the state shrinks. In the other form the error
/// reaches the new state twice, and so seems to grow with each token.
Solved unroll(const Operands& x, const Recurrence& layer) {
  const std::int64_t heads = layer.value.shape()[2];
  const std::int64_t width = layer.key.shape()[3];
  x.require(layer.key.shape()[1] <= most_steps, "from 1 to 65536 tokens");
  const std::vector<Tensor> decay = by_token(layer.rates.defined() ? exp(layer.decay * layer.rates)
                                                                   : layer.decay),
                            key = by_token(each_repeated(layer.key, 2, heads)),
                            value = by_token(layer.value),
                            query = by_token(each_repeated(layer.query, 2, heads)),
                            probe = by_token(layer.probe), erase = by_token(layer.erase);
  const Tensor diagonal = probe.empty() ? Tensor() : x.counting(width, 2) == x.counting(width, 3);
  const auto faded = [&](Tensor state, std::size_t t) {
    if (probe.empty()) return state * decay[t];
    return matmul(state, where(diagonal, decay[t], 0) + transposed(erase[t]) * probe[t]);
  };
  Solved unrolled;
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

/// A composite gives only its last state, so each state that is `kept` ends one.
Solved by_composites(const Recurrence& layer, const Tensor& starts, std::int64_t kept) {
  const std::int64_t tokens = layer.key.shape()[1];
  // What a token reads first is what the token before it would read with the same query.
  Tensor query = layer.reads_first ? roll(layer.query, -1, 1) : layer.query;
  Solved solved;
  std::vector<Tensor> outputs;
  Tensor state = layer.state;
  for (std::int64_t begin = 0, end = tokens - kept + 1; end <= tokens; begin = end++) {
    const auto part = [&](const Tensor& all) {
      return all.defined() ? slice(all, 1, {begin, end}) : all;
    };
    const RecurrenceResult result =
        linear_recurrence(part(query), part(layer.key), part(layer.value),
                          {.decay = part(layer.decay),
                           .rates = layer.rates,
                           .probe = part(layer.probe),
                           .erase = part(layer.erase),
                           .state = state,
                           .starts = part(starts)});
    outputs.push_back(result.outputs);
    solved.states.push_back(state = result.state);
  }
  solved.outputs = cat(outputs, 1);
  if (!layer.reads_first) return solved;
  Tensor first = matmul(permute(slice(layer.query, 1, {0, 1}), {0, 2, 1, 3}), layer.state);
  solved.outputs = cat({permute(first, {0, 2, 1, 3}), slice(solved.outputs, 1, {0, -1})}, 1);
  if (starts.defined())
    solved.outputs = where(reshape(starts, {-1, tokens, 1, 1}), 0, solved.outputs);
  return solved;
}

/// With the states after at least the last `kept` tokens, or all that there are.
Solved solve(const Operands& x, const Method& method, const Recurrence& layer,
             std::int64_t kept = 1) {
  check_recurrence(x, layer);
  if (method.unrolls) return unroll(x, layer);
  return by_composites(layer, method.starts, std::min(kept, layer.key.shape()[1]));
}

/// These ops give their outputs and then states, in one tensor.
Tensor packed(const Operands& x, std::vector<Tensor> pieces) {
  for (Tensor& piece : pieces) piece = reshape(piece, {type_of(piece).elements()});
  return reshape(cat(pieces, 0), x.shape());
}

/// The slots for states that follow the outputs of SSM_SCAN and GATED_DELTA_NET.
struct Snapshots {
  Snapshots(const Operands& x, bool is_scan) : newest_first(is_scan || x.integer(0) != 0) {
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

  /// The op's result.
  Tensor with_states(const Operands& x, const Method& method, const Recurrence& layer) const {
    const Solved solved = solve(x, method, layer, count);
    const std::int64_t kept = std::min(count, tokens);
    std::vector<Tensor> pieces(solved.states.end() - kept, solved.states.end());
    if (kept < count) pieces.insert(pieces.begin(), x.filled(0, {(count - kept) * size}));
    if (newest_first) std::ranges::reverse(pieces);
    pieces.insert(pieces.begin(), solved.outputs);
    return packed(x, pieces);
  }

  /// The elements of these slots.
  Stretch slots(std::int64_t first, std::int64_t end) const {
    return {start + first * size, start + std::max(first, end) * size};
  }

  bool newest_first;
  std::int64_t tokens = 0, start = 0, size = 0, count = 0;
};

// Mamba 1 and 2: states[slots h v k], x[b t h v], dt[1 b t h], A[1 1 h k|1], B and C [b t g k].
Tensor selective_scan(const Operands& x, const Method& method) {
  const Shape& shape = x[1].shape();
  x.require(x[2].shape() == Shape{1, shape[0], shape[1], shape[2]}, "a step for each head");
  const Snapshots snapshots(x, true);
  Tensor step = softplus(reshape(x[2], {shape[0], shape[1], shape[2], 1}));
  // A decay for each channel would take far more memory than the steps that it comes from.
  const bool has_rates = x[3].shape() == Shape{1, 1, shape[2], x[4].shape()[3]};
  return snapshots.with_states(x, method,
                               {.state = take(x[0], reshape(x.indices(6), {shape[0]})),
                                .decay = has_rates ? step : exp(step * x[3]),
                                .key = x[4],
                                .value = x[1] * step,
                                .query = x[5],
                                .rates = has_rates ? x[3] : Tensor()});
}

// The heads of the keys repeat as a whole, unlike their sequences.
Tensor gated_delta_net(const Operands& x, const Method& method) {
  const Shape& shape = x[2].shape();
  const Snapshots snapshots(x, false);
  const auto shared = [&](Tensor few) {
    x.quotient(shape[0], few.shape()[0]);
    return x.tiled(each_repeated(few, 0, shape[0]), shape);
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
  return snapshots.with_states(x, method,
                               {.state = state,
                                .decay = decay,
                                .key = key,
                                .value = x[2] * x[4],
                                .query = shared(x[0]) / std::sqrt(static_cast<double>(shape[3])),
                                .probe = key * decay,
                                .erase = -key * x[4]});
}

/// The RWKV ops have `[1 tokens h d]` for all sequences together, and a row of state for each.
class Sequences {
 public:
  Sequences(const Operands& x, std::size_t state_source) : x_(x) {
    const Shape& shape = x[0].shape();
    const std::int64_t count = x[state_source].shape()[2];
    shape_ = {count, x.quotient(shape[1], count), shape[2], shape[3]};
    state = reshape(x[state_source], {count, shape[2], shape[3], shape[3]});
  }

  /// A source as `[b t h d]`.
  Tensor operator[](std::size_t source) const { return reshape(x_[source], shape_); }

  Tensor state;

 private:
  const Operands& x_;
  Shape shape_;
};

// Its state is stored as keys by values.
Tensor gated_linear_attention(const Operands& x, const Method& method) {
  const Sequences s(x, 4);
  const Solved solved = solve(x, method,
                              {.state = transposed(s.state),
                               .decay = s[3],
                               .key = s[0],
                               .value = s[1],
                               .query = s[2] * x.real(0)});
  return packed(x, {solved.outputs, transposed(solved.states.back())});
}

// So is this one. A token's own key and value count with a bonus, and not through the state.
Tensor rwkv_6(const Operands& x, const Method& method) {
  const Sequences s(x, 5);
  const Solved solved = solve(x, method,
                              {.state = transposed(s.state),
                               .decay = s[4],
                               .key = s[0],
                               .value = s[1],
                               .query = s[2],
                               .reads_first = true});
  Tensor bonus = reshape(x[3], {x[0].shape()[2], x[0].shape()[3]});
  Tensor own = sum(s[2] * bonus * s[0], 3, {.keepdims = true}) * s[1];
  return packed(x, {solved.outputs + own, transposed(solved.states.back())});
}

Tensor rwkv_7(const Operands& x, const Method& method) {
  const Sequences s(x, 6);
  const Solved solved = solve(x, method,
                              {.state = s.state,
                               .decay = s[1],
                               .key = s[2],
                               .value = s[3],
                               .query = s[0],
                               .probe = s[4],
                               .erase = s[5]});
  return packed(x, {solved.outputs, solved.states.back()});
}

// lines[1 b c t+k-1] and kernels[1 1 c k] give [1 b t c].
Tensor convolved_lines(const Operands& x, const Method& method) {
  const Shape& lines = x[0].shape();
  const std::int64_t taps = x[1].shape()[3];
  const std::int64_t tokens = lines[3] - taps + 1;
  x.require(
      x[1].shape() == Shape{1, 1, lines[2], taps} && taps > 0 && taps <= most_steps && tokens >= 0,
      "a kernel for each channel");
  Tensor rows = transposed(reshape(x[0], {lines[0] * lines[1], lines[2], lines[3]}));
  Tensor kernel = transposed(reshape(x[1], {lines[2], taps}));
  return reshape(short_convolution(rows, kernel, method.starts),
                 {lines[0], lines[1], tokens, lines[2]});
}

/// Source 0 of SOLVE_TRI, without what lies above its diagonal.
Tensor lower_triangle(const Operands& x) {
  const Shape& shape = x.like_result(1).shape();
  x.require(x[0].shape() == Shape{shape[0], shape[1], shape[2], shape[2]} && shape[2] > 0 &&
                shape[2] <= most_steps,
            "a square matrix for each right side");
  return where(x.counting(shape[2], 3) <= x.counting(shape[2], 2), x[0], 0);
}

/// The solution of `lower[b h n n]` times it being `sides[b h n k]`, row by row.
Tensor substituted(Tensor lower, Tensor sides) {
  const std::vector<Tensor> rows = steps_of(lower), wanted = steps_of(sides);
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
Tensor refined_solution(const Operands& x) {
  Tensor lower = lower_triangle(x);
  const std::int64_t size = x.shape()[2];
  Tensor identity = (x.counting(size, 3) == x.counting(size, 2)).as(DType::f32);
  Tensor inverse = detach(substituted(lower, expand(identity, lower.shape())));
  Tensor first = detach(substituted(lower, x[1]));
  return first + matmul(inverse, transposed(x[1] - matmul(lower, transposed(first))));
}

struct Layer {
  std::string_view op;
  Tensor (*apply)(const Operands& use, const Method& method);
};

constexpr std::array layers = {Layer{"SSM_CONV", convolved_lines},
                               Layer{"SSM_SCAN", selective_scan},
                               Layer{"GATED_DELTA_NET", gated_delta_net},
                               Layer{"GATED_LINEAR_ATTN", gated_linear_attention},
                               Layer{"RWKV_WKV6", rwkv_6},
                               Layer{"RWKV_WKV7", rwkv_7}};

/// The rules of all the layers by one method, and `other`.
template <bool unrolls, std::size_t... index>
constexpr auto layer_rules(std::index_sequence<index...> /*all*/, Rule other) {
  return std::array{Rule{layers[index].op,
                         [](const Operands& x) { return layers[index].apply(x, {unrolls}); }}...,
                    other};
}

constexpr std::make_index_sequence<layers.size()> all_layers;
constexpr auto recurrent_table = layer_rules<true>(all_layers, {"SOLVE_TRI", refined_solution});
constexpr auto recurrent_shortcut_table = layer_rules<false>(
    all_layers,
    {"SOLVE_TRI", [](const Operands& x) { return substituted(lower_triangle(x), x[1]); }});

}  // namespace

std::span<const Rule> recurrent_rules() { return recurrent_table; }
std::span<const Rule> recurrent_shortcut_rules() { return recurrent_shortcut_table; }

Tensor lift_recurrent(Builder& builder, const Node& node, std::span<const Tensor> sources,
                      const Tensor& starts) {
  const auto* layer = std::ranges::find(layers, node.op, &Layer::op);
  if (layer == layers.end()) return {};
  const Call call(builder, node.op, Here::current());
  return layer->apply(Operands(builder, node, sources), {.starts = starts});
}

// With more tokens than slots, a delta net promises only the newest state.
Stretch optional_elements(Builder& builder, const Node& node, std::span<const Tensor> sources) {
  const bool is_scan = node.op == "SSM_SCAN";
  if (!is_scan && node.op != "GATED_DELTA_NET") return {};
  const Snapshots s(Operands(builder, node, sources), is_scan);
  if (!s.newest_first) return s.slots(0, s.count - s.tokens);
  return s.slots(!is_scan && s.tokens > s.count ? 1 : s.tokens, s.count);
}

}  // namespace einloom::lift

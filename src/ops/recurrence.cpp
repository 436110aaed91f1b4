// The linear recurrence, whose body is the plain loop, and whose gradient's is that loop backward.
// A long one first becomes several shorter ones.
#include <einloom/layers.h>

#include <algorithm>

#include "base/error.h"
#include "ops/composites.h"

namespace einloom {
namespace {

using RecurrenceSlots = ir::Recurrence::Slots;

/// Each token adds nodes to the graph.
constexpr std::int64_t most_unrolled_tokens = 1 << 16;
/// A loop keeps values for each token, and ggml's allocator aborts if too many leave gaps.
constexpr std::int64_t most_loop_tokens = 16, most_pieces = 16;

/// Halving keeps the work of the slices, and of their gradients, near linear in the length.
void append_steps(const Tensor& x, std::vector<Tensor>& steps) {
  const std::int64_t length = x.shape()[2];
  if (length == 1) return steps.push_back(x);
  for (const Tensor& half : split(x, {length / 2, length - length / 2}, 2))
    append_steps(half, steps);
}

/// `x[b t h d]` as a row `[b h 1 d]` for each token.
std::vector<Tensor> token_rows(const Tensor& x) { return steps_of(permute(x, {0, 2, 1, 3})); }
Tensor joined_rows(const std::vector<Tensor>& rows) { return permute(cat(rows, 2), {0, 2, 1, 3}); }

/// The inputs of a `recurrence` node, with a row for each token and head, and all the states.
struct RecurrenceLoop {
  RecurrenceLoop(Tensors inputs, const ir::Recurrence& recurrence)
      : slots(recurrence.slots()), starts(inputs[slots.starts]) {
    const Shape& shape = inputs[RecurrenceSlots::value].shape();
    factors = inputs[RecurrenceSlots::decay];
    if (slots.rates != 0) factors = exp(factors * inputs[slots.rates]);
    query = token_rows(each_repeated(inputs[RecurrenceSlots::query], 2, shape[2]));
    key = token_rows(each_repeated(inputs[RecurrenceSlots::key], 2, shape[2]));
    value = token_rows(inputs[RecurrenceSlots::value]);
    decay = token_rows(unless_starting(factors));
    if (recurrence.erases) {
      probe = token_rows(unless_starting(inputs[slots.probe]));
      erase = token_rows(inputs[slots.erase]);
    }
    states = {inputs[RecurrenceSlots::state]};
    for (std::size_t t = 0; t < key.size(); ++t) {
      Tensor kept = states[t] * decay[t];
      if (recurrence.erases) kept = kept + matmul(states[t], probe[t]) * erase[t];
      states.push_back(kept + transposed(value[t]) * key[t]);
    }
  }

  /// Without a decay and a probe, nothing is left of the state.
  Tensor unless_starting(const Tensor& x) const { return where(starts, 0, x); }

  RecurrenceSlots slots;
  Tensor starts, factors;
  std::vector<Tensor> query, key, value, decay, probe, erase;
  std::vector<Tensor> states;  // before each token, and after the last
};

/// `gradient[b t h k]`, summed over the heads that share each head of `x[b t g k]`.
Tensor summed_over_sharers(const Tensor& gradient, const Tensor& x) {
  const Shape& few = x.shape();
  return sum(reshape(gradient, {few[0], few[1], few[2], gradient.shape()[2] / few[2], few[3]}), 3);
}

/// The inputs of a `recurrence` node, cut along the tokens.
class RecurrencePieces {
 public:
  RecurrencePieces(Tensors inputs, const ir::Recurrence& recurrence)
      : inputs_(inputs),
        recurrence_(recurrence),
        tokens_(inputs[0].shape()[1]),
        count_(std::min(divide_up(tokens_, most_loop_tokens), most_pieces)) {
    if (tokens_ <= most_unrolled_tokens) return;
    throw Error(Builder::of(inputs[0]).located(fmt::format(
        "this device runs a recurrence as a loop of at most {} tokens, not {}. Use \"cpu\"",
        most_unrolled_tokens, tokens_)));
  }

  std::int64_t count() const { return count_; }
  bool has_tokens(int slot) const {
    return slot != RecurrenceSlots::state &&
           (!recurrence_.has_rates || slot != recurrence_.slots().rates);
  }

  Tensor part(const Tensor& x, std::int64_t piece) const {
    return slice(x, 1, {tokens_ * piece / count_, tokens_ * (piece + 1) / count_});
  }

  /// Adds a node of `op` for one piece, whose inputs follow `first`. Barriers keep it from sharing
  /// values with another, which would have to be kept in between.
  std::vector<Tensor> add(ir::Op op, std::int64_t piece, const Tensor& state,
                          std::vector<Tensor> first = {}) const {
    Builder& builder = Builder::of(state);
    for (int slot = 0; slot < std::ssize(inputs_); ++slot) {
      const Tensor& whole = slot == RecurrenceSlots::state ? state : inputs_[slot];
      first.push_back(
          builder.add(ir::Op::barrier, {has_tokens(slot) ? part(whole, piece) : whole}));
    }
    return builder.add_all(op, first, recurrence_);
  }

  std::vector<Tensor> results() const {
    std::vector<Tensor> outputs;
    Tensor state = inputs_[RecurrenceSlots::state];
    for (std::int64_t piece = 0; piece < count_; ++piece) {
      const std::vector<Tensor> ends = add(ir::Op::recurrence, piece, state);
      outputs.push_back(ends[0]);
      state = ends[1];
    }
    return {cat(outputs, 1), state};
  }

  std::vector<Tensor> gradients(const Tensor& d_out, Tensor d_state) const {
    std::vector<Tensor> edges = {inputs_[RecurrenceSlots::state]};
    for (std::int64_t piece = 0; piece + 1 < count_; ++piece)
      edges.push_back(add(ir::Op::recurrence, piece, edges.back())[1]);
    std::vector parts(recurrence_.slots().starts, std::vector<Tensor>(count_));
    for (std::int64_t piece = count_ - 1; piece >= 0; --piece) {
      const std::vector<Tensor> dx =
          add(ir::Op::recurrence_gradient, piece, edges[piece], {part(d_out, piece), d_state});
      for (std::size_t slot = 0; slot < dx.size(); ++slot) parts[slot][piece] = dx[slot];
      d_state = dx[RecurrenceSlots::state];
    }
    std::vector<Tensor> dx(parts.size(), d_state);
    for (int slot = 0; slot < std::ssize(dx); ++slot) {
      if (slot == RecurrenceSlots::state) continue;
      dx[slot] = cat(parts[slot], 1);
      if (!has_tokens(slot)) dx[slot] = sum(dx[slot], 1, {.keepdims = true});
    }
    return dx;
  }

 private:
  Tensors inputs_;
  ir::Recurrence recurrence_;
  std::int64_t tokens_, count_;
};

}  // namespace

RecurrenceResult linear_recurrence(Tensor queries, Tensor keys, Tensor values,
                                   const RecurrenceOptions& options, Here here) {
  const Call call(queries, "linear_recurrence", here, keys, values, options.decay, options.rates,
                  options.probe, options.erase, options.state, options.starts);
  check_heads(call, "the queries", queries);
  check_heads(call, "the keys", keys);
  check_heads(call, "the values", values);
  const ir::Recurrence recurrence = {.erases = options.probe.defined(),
                                     .has_rates = options.rates.defined()};
  if (recurrence.erases != options.erase.defined()) call.fail("give .probe and .erase, or neither");
  if (recurrence.has_rates && !options.decay.defined()) call.fail(".rates needs steps in .decay");

  const Shape& v = values.shape();
  const std::int64_t width = keys.shape()[3];
  const auto option = [&](std::string_view name, const Tensor& x, const Shape& shape,
                          double missing = 0) {
    return x.defined() ? broadcast_option(call, name, x, shape).as(DType::f32)
                       : literal(values, missing, {DType::f32, shape});
  };
  const bool decays_by_channel = !recurrence.has_rates && options.decay.defined() &&
                                 options.decay.rank() > 0 && options.decay.shape().back() != 1;
  std::vector inputs = {
      queries.as(DType::f32), keys.as(DType::f32), values.as(DType::f32),
      option("decay", options.decay, {v[0], v[1], v[2], decays_by_channel ? width : 1}, 1),
      option("state", options.state, {v[0], v[2], v[3], width})};
  if (recurrence.erases) {
    inputs.push_back(option("probe", options.probe, {v[0], v[1], v[2], width}));
    inputs.push_back(option("erase", options.erase, {v[0], v[1], v[2], width}));
  }
  if (recurrence.has_rates)
    inputs.push_back(option("rates", options.rates, {v[0], 1, v[2], width}));
  inputs.push_back(reshape(option("starts", options.starts, {v[0], v[1]}), {v[0], v[1], 1, 1})
                       .as(DType::boolean));

  const std::vector results = call.builder().add_all(ir::Op::recurrence, inputs, recurrence);
  // A node of its own gives the state a fingerprint of its own.
  Tensor state = call.builder().add(ir::Op::reshape, {results[1]}, type_of(results[1]));
  const DType dtype = result_type(call, queries, {keys, values});
  const std::vector numbered = call.numbered({results[0].as(dtype), state});
  return {numbered[0], numbered[1]};
}

std::vector<Tensor> steps_of(Tensor x) {
  std::vector<Tensor> steps;
  if (x.shape()[2] > 0) append_steps(x, steps);
  return steps;
}

std::vector<Tensor> recurrence_body(Tensors inputs, const ir::Recurrence& recurrence) {
  if (const RecurrencePieces pieces(inputs, recurrence); pieces.count() > 1)
    return pieces.results();
  const RecurrenceLoop loop(inputs, recurrence);
  if (loop.key.empty()) return {inputs[RecurrenceSlots::value], inputs[RecurrenceSlots::state]};
  std::vector<Tensor> outputs(loop.key.size());
  for (std::size_t t = 0; t < outputs.size(); ++t)
    outputs[t] = matmul(loop.query[t], loop.states[t + 1]);
  return {joined_rows(outputs), loop.states.back()};
}

std::vector<Tensor> recurrence_gradient_body(Tensors inputs, const ir::Recurrence& recurrence) {
  const Tensors x = inputs.subspan(2);
  if (const RecurrencePieces pieces(x, recurrence); pieces.count() > 1)
    return pieces.gradients(inputs[0], inputs[1]);
  const RecurrenceLoop loop(x, recurrence);
  const RecurrenceSlots& slots = loop.slots;
  const std::vector<Tensor> d_out = token_rows(inputs[0]);
  std::vector rows(slots.starts, std::vector<Tensor>(d_out.size()));
  const auto combination = [](const Tensor& row, const Tensor& matrix) {
    return matmul(row, transposed(matrix));
  };
  Tensor d_state = inputs[1];
  for (auto t = std::ssize(d_out) - 1; t >= 0; --t) {
    const Tensor& before = loop.states[t];
    d_state = d_state + transposed(d_out[t]) * loop.query[t];
    rows[RecurrenceSlots::query][t] = combination(d_out[t], loop.states[t + 1]);
    rows[RecurrenceSlots::key][t] = combination(loop.value[t], d_state);
    rows[RecurrenceSlots::value][t] = matmul(loop.key[t], d_state);
    rows[RecurrenceSlots::decay][t] = sum(d_state * before, 2, {.keepdims = true});
    Tensor d_before = d_state * loop.decay[t];
    if (recurrence.erases) {
      Tensor d_found = matmul(loop.erase[t], d_state);
      rows[slots.probe][t] = combination(d_found, before);
      rows[slots.erase][t] = combination(transposed(matmul(before, loop.probe[t])), d_state);
      d_before = d_before + transposed(d_found) * loop.probe[t];
    }
    d_state = d_before;
  }

  std::vector<Tensor> dx(slots.starts);
  for (int slot = 0; slot < slots.starts; ++slot) {
    const bool has_rows = !d_out.empty() && rows[slot][0].defined();
    dx[slot] = has_rows ? joined_rows(rows[slot]) : full_like(x[slot], 0);
  }
  dx[RecurrenceSlots::state] = d_state;
  if (d_out.empty()) return dx;
  for (int slot : {RecurrenceSlots::query, RecurrenceSlots::key})
    dx[slot] = summed_over_sharers(dx[slot], x[slot]);
  if (recurrence.erases) dx[slots.probe] = loop.unless_starting(dx[slots.probe]);
  const Tensor& decay = x[RecurrenceSlots::decay];
  Tensor d_decay = loop.unless_starting(dx[RecurrenceSlots::decay]);
  if (recurrence.has_rates) {
    Tensor d_exponent = d_decay * loop.factors;
    dx[slots.rates] = sum(d_exponent * decay, 1, {.keepdims = true});
    d_decay = d_exponent * x[slots.rates];
  }
  dx[RecurrenceSlots::decay] =
      decay.shape()[3] == 1 ? sum(d_decay, 3, {.keepdims = true}) : d_decay;
  return dx;
}

}  // namespace einloom

// LSTM and GRU, unrolled. All steps' inputs are projected in one product, so a step has only the
// product with its hidden state. passes/gradient_sum.h keeps the backward pass linear in the
// length.
#include <einloom/layers.h>

#include "ops/primitives.h"

namespace einloom {
namespace {

/// Each step adds nodes to the graph.
constexpr std::int64_t most_rnn_steps = 1 << 14;

struct RnnState {
  Tensor hidden, cell;
};

/// A kind of cell. `step` gets the gates' two projections, `[b gates*h]`.
struct RnnCell {
  std::string_view name;
  int gates = 0;
  bool has_cell = false;
  RnnState (*step)(const Tensor& of_input, const Tensor& of_hidden,
                   const RnnState& state) = nullptr;
};

RnnState lstm_step(const Tensor& of_input, const Tensor& of_hidden, const RnnState& state) {
  enum { input, forget, candidate, output, gates };
  const std::vector gate = split(of_input + of_hidden, Shape(gates, state.hidden.shape()[1]), 1);
  Tensor cell = sigmoid(gate[forget]) * state.cell + sigmoid(gate[input]) * tanh(gate[candidate]);
  return {sigmoid(gate[output]) * tanh(cell), cell};
}

RnnState gru_step(const Tensor& of_input, const Tensor& of_hidden, const RnnState& state) {
  enum { reset, update, candidate, gates };
  const Shape sizes(gates, state.hidden.shape()[1]);
  const std::vector x = split(of_input, sizes, 1);
  const std::vector h = split(of_hidden, sizes, 1);
  Tensor fresh = tanh(x[candidate] + sigmoid(x[reset] + h[reset]) * h[candidate]);
  return {fresh + sigmoid(x[update] + h[update]) * (state.hidden - fresh)};
}

/// Gives the size of the hidden state.
std::int64_t check_rnn(const Call& call, const RnnCell& cell, const Tensor& x,
                       const RnnWeights& weights) {
  if (x.rank() != 3) call.fail("x must be [batch time features], not {}", to_text(x));
  if (x.shape()[1] > most_rnn_steps) {
    call.fail("{} steps are past the limit of {}. Run them in pieces, and pass the state on",
              x.shape()[1], most_rnn_steps);
  }
  call.check(weights.weight_ih);
  call.check(weights.weight_hh);
  const std::int64_t width = weights.weight_hh.size(-1);
  const std::int64_t rows = cell.gates * width;
  if (weights.weight_hh.shape() != Shape{rows, width} ||
      weights.weight_ih.shape() != Shape{rows, x.shape()[2]}) {
    call.fail("x is {0}, so weight_ih must be [{1}h {2}] and weight_hh [{1}h h], not {3} and {4}",
              to_text(x), cell.gates, x.shape()[2], to_text(weights.weight_ih),
              to_text(weights.weight_hh));
  }
  for (const Tensor& bias : {weights.bias_ih, weights.bias_hh}) {
    if (bias.defined() && bias.shape() != Shape{rows})
      call.fail("a bias must be [{}], not {}", rows, to_text(bias));
  }
  return width;
}

/// Bool `[t b 1]`, for `x[b t in]`.
Tensor steps_that_count(const Call& call, const Tensor& x, const Tensor& lengths) {
  const std::int64_t batch = x.shape()[0], steps = x.shape()[1];
  call.check(lengths);
  if (type_of(lengths) != Type{DType::i32, {batch}})
    call.fail(".lengths must be integers [{}], not {}", batch, to_text(lengths));
  return positions_along(x, {steps, 1, 1}, 0) <
         reshape(checked_indices(lengths, steps + 1, {}), {batch, 1});
}

RnnResult unrolled(const RnnCell& cell, const Tensor& x, const RnnWeights& weights,
                   const RnnOptions& options, Here here) {
  const Call call(x, cell.name, here, weights.weight_ih, weights.weight_hh, weights.bias_ih,
                  weights.bias_hh, options.hidden, options.cell, options.lengths, options.reverse);
  const std::int64_t width = check_rnn(call, cell, x, weights);
  const DType dtype = result_type(
      call, x, {weights.weight_ih, weights.weight_hh, weights.bias_ih, weights.bias_hh});
  if (options.cell.defined() && !cell.has_cell) call.fail("a GRU has no .cell");
  const std::int64_t batch = x.shape()[0], steps = x.shape()[1];
  const auto initial = [&](std::string_view name, const Tensor& given) {
    return given.defined() ? broadcast_option(call, name, given, {batch, width}).as(DType::f32)
                           : literal(x, 0, {DType::f32, {batch, width}});
  };
  RnnState state = {initial("hidden", options.hidden), initial("cell", options.cell)};

  Tensor inputs = permute(x.as(DType::f32), {1, 0, 2});
  const Tensor counts =
      options.lengths.defined() ? steps_that_count(call, x, options.lengths) : Tensor();
  if (counts.defined()) inputs = where(counts, inputs, 0);  // padding may hold anything
  const Tensor projected = linear(inputs, weights.weight_ih, weights.bias_ih);
  std::vector<Tensor> outputs(steps);
  for (std::int64_t turn = 0; turn < steps; ++turn) {
    const std::int64_t t = options.reverse ? steps - 1 - turn : turn;
    RnnState next =
        cell.step(projected[t], linear(state.hidden, weights.weight_hh, weights.bias_hh), state);
    if (counts.defined()) {
      next.hidden = where(counts[t], next.hidden, state.hidden);
      if (cell.has_cell) next.cell = where(counts[t], next.cell, state.cell);
    }
    state = next;
    outputs[t] = state.hidden;
  }

  Tensor all = steps > 0 ? stack(outputs) : slice(projected, 2, {0, width});
  if (counts.defined()) all = where(counts, all, 0);
  std::vector results = {permute(all, {1, 0, 2}).as(dtype), state.hidden.as(dtype)};
  if (cell.has_cell) results.push_back(state.cell.as(dtype));
  results = call.numbered(std::move(results));
  return {results[0], results[1], cell.has_cell ? results[2] : Tensor()};
}

}  // namespace

RnnResult lstm(Tensor x, const RnnWeights& weights, const RnnOptions& options, Here here) {
  return unrolled({.name = "lstm", .gates = 4, .has_cell = true, .step = lstm_step}, x, weights,
                  options, here);
}

RnnResult gru(Tensor x, const RnnWeights& weights, const RnnOptions& options, Here here) {
  return unrolled({.name = "gru", .gates = 3, .step = gru_step}, x, weights, options, here);
}

}  // namespace einloom

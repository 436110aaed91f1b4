// rnn-bench [LENGTH...]: how tracing, compiling and a training step grow with a sequence's length.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "step_timing.h"

namespace {

using namespace einloom;

constexpr std::int64_t batch = 16, width = 128;

/// An LSTM as a user would unroll it, with a slice for each gate and step.
Tensor unrolled_by_hand(Trace& t, const Tensor& x, const RnnWeights& weights) {
  const Tensor projected = linear(x, weights.weight_ih, weights.bias_ih);
  Tensor hidden = t.full({batch, width}, 0), cell = hidden;
  std::vector<Tensor> outputs(x.size(1));
  for (std::int64_t step = 0; step < x.size(1); ++step) {
    const Tensor recurrent = linear(hidden, weights.weight_hh);
    const auto gate = [&](std::int64_t index) {
      const Slice rows = {index * width, (index + 1) * width};
      return projected[{Slice{}, step, rows}] + recurrent[{Slice{}, rows}];
    };
    cell = sigmoid(gate(1)) * cell + sigmoid(gate(0)) * tanh(gate(2));
    outputs[step] = hidden = sigmoid(gate(3)) * tanh(cell);
  }
  return stack(outputs, 1);
}

void measure(const Device& device, std::string_view layer, std::int64_t length) {
  double trace_ms = 0;
  const auto loss = [&](Trace& t, Tensor x) {
    const auto start = bench::Clock::now();
    const std::int64_t rows = (layer == "gru" ? 3 : 4) * width;
    const RnnWeights weights = {t.weight("weight_ih", {rows, width}, init::glorot),
                                t.weight("weight_hh", {rows, width}, init::glorot),
                                t.weight("bias_ih", {rows}, init::zeros)};
    const Tensor y = layer == "gru"    ? gru(x, weights).outputs
                     : layer == "lstm" ? lstm(x, weights).outputs
                                       : unrolled_by_hand(t, x, weights);
    trace_ms = bench::milliseconds_since(start);
    return mean_loss(y * y);
  };
  Array x(DType::f32, {batch, length, width});
  for (int count = 0; float& value : x.data<float>())
    value = static_cast<float>(count++ % 17 - 8) / 8;

  Trainer trainer(loss, Weights(device));
  std::vector<double> times(8);
  for (double& time : times) {
    const auto start = bench::Clock::now();
    trainer.step(x);
    time = bench::milliseconds_since(start);
  }
  std::sort(times.begin() + 1, times.end());
  const double step_ms = times[4];
  fmt::println(
      R"({{"layer": "{}", "length": {}, "trace_ms": {:.1f}, "compile_ms": {:.0f}, "step_ms": {:.1f}}})",
      layer, length, trace_ms, times[0] - trace_ms - step_ms, step_ms);
}

}  // namespace

int main(int count, char** words) try {
  std::string device = "cpu";
  std::vector<std::int64_t> lengths = {256, 1024};
  CLI::App app("Prints a JSON line for each recurrent layer and length.");
  app.add_option("LENGTH", lengths)->check(CLI::PositiveNumber);
  app.add_option("--device", device);
  CLI11_PARSE(app, count, words);
  for (const char* layer : {"lstm", "gru", "by hand"}) {
    for (const std::int64_t length : lengths) measure(Device::open(device), layer, length);
  }
  return 0;
} catch (const std::exception& error) {
  fmt::println(stderr, "rnn-bench: {}", error.what());
  return 2;
}

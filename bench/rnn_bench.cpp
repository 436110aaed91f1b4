// rnn-bench [LENGTH...]: how tracing, compiling and a training step grow with a sequence's length.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <list>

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

/// One layer at one length.
class Run {
 public:
  Run(const Device& device, std::string_view layer, std::int64_t length)
      : layer_(layer),
        x_(DType::f32, {batch, length, width}),
        trainer_([this](Trace& t, Tensor x) { return loss(t, x); }, Weights(device)) {
    for (int count = 0; float& value : x_.data<float>())
      value = static_cast<float>(count++ % 17 - 8) / 8;
  }

  void step() {
    const auto start = bench::Clock::now();
    trainer_.step(x_);
    times_.push_back(bench::milliseconds_since(start));
  }

  /// The first step has also traced and compiled.
  void print() {
    std::sort(times_.begin() + 1, times_.end());
    const double step_ms = times_[times_.size() / 2];
    fmt::println(R"({{"layer": "{}", "length": {}, "trace_ms": {:.1f}, "compile_ms": {:.0f}, )"
                 R"("step_ms": {:.1f}}})",
                 layer_, x_.shape()[1], trace_ms_, times_[0] - trace_ms_ - step_ms, step_ms);
  }

 private:
  Loss loss(Trace& t, const Tensor& x) {
    const auto start = bench::Clock::now();
    const std::int64_t rows = (layer_ == "gru" ? 3 : 4) * width;
    const RnnWeights weights = {t.weight("weight_ih", {rows, width}, init::glorot),
                                t.weight("weight_hh", {rows, width}, init::glorot),
                                t.weight("bias_ih", {rows}, init::zeros)};
    const Tensor y = layer_ == "gru"    ? gru(x, weights).outputs
                     : layer_ == "lstm" ? lstm(x, weights).outputs
                                        : unrolled_by_hand(t, x, weights);
    trace_ms_ = bench::milliseconds_since(start);
    return mean_loss(y * y);
  }

  std::string_view layer_;
  Array x_;
  Trainer trainer_;
  double trace_ms_ = 0;
  std::vector<double> times_;
};

}  // namespace

int main(int count, char** words) try {
  std::string device = "cpu";
  std::vector<std::int64_t> lengths = {256, 1024};
  CLI::App app("Prints a JSON line for each recurrent layer and length.");
  app.add_option("LENGTH", lengths)->check(CLI::PositiveNumber);
  app.add_option("--device", device);
  CLI11_PARSE(app, count, words);
  for (const char* layer : {"lstm", "gru", "by hand"}) {
    std::list<Run> runs;
    for (const std::int64_t length : lengths)
      runs.emplace_back(Device::open(device), layer, length);
    for (int round = 0; round <= 30; ++round) std::ranges::for_each(runs, &Run::step);
    std::ranges::for_each(runs, &Run::print);
  }
  return 0;
} catch (const std::exception& error) {
  fmt::println(stderr, "rnn-bench: {}", error.what());
  return 2;
}

// Small models and data that several tests train.
#pragma once

#include <einloom/einloom.h>

namespace einloom::testing {

/// The mean of `w * x` over the batch, so the gradient is the mean of `x`. `w` starts at 1.
inline Tensor tilted(Trace& t, Tensor x) { return mean(t.weight("w", {}, init::ones) * x); }

/// Two layers with dropout, and a running mean that feeds back into the loss.
inline Loss classifier(Trace& t, Tensor x, Tensor labels) {
  Tensor center = t.state("center", {4});
  t.update(center, 0.9 * center + 0.1 * mean(x, 0));
  Tensor hidden = tanh(linear(x - center, t.weight("hidden", {8, 4}, init::he)));
  return cross_entropy_loss(linear(dropout(hidden, 0.25), t.weight("output", {3, 8}, init::he)),
                            labels);
}

/// Examples for `classifier`, in values that are the same on every machine.
inline Dataset points(std::int64_t count) {
  std::vector<double> x(count * 4), labels(count);
  for (std::int64_t i = 0; i < count * 4; ++i) x[i] = static_cast<double>(i * 37 % 17 - 8) / 8;
  for (std::int64_t i = 0; i < count; ++i) labels[i] = (x[4 * i] > 0) + (x[4 * i + 1] > 0);
  return Dataset({Array::of(DType::f32, {count, 4}, x), Array::of(DType::u8, {count}, labels)});
}

inline std::vector<Array> snapshot(const Weights& weights) {
  std::vector<Array> arrays;
  for (const std::string& name : weights.names()) arrays.push_back(weights.get(name));
  return arrays;
}

}  // namespace einloom::testing

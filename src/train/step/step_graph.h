// Tracing a loss, its gradients and the optimizer into the graphs that a trainer runs.
#pragma once

#include <einloom/trainer.h>

#include "runtime/index_check.h"
#include "runtime/store.h"
#include "train/step/slots.h"
#include "train/step/update_rule.h"

namespace einloom {

/// Where the contract of another training interface departs from the `Trainer`'s.
struct Conventions {
  bool always_updates_state = false;      // in evaluation too, and whatever the loss
  bool keeps_accumulators = false;        // after the optimizer's step; the caller clears them
  bool allows_unreached_weights = false;  // their gradient is zero
  bool allows_non_finite_loss = false;    // it, or such a gradient, spoils nothing and is no error
};

/// What is trained, and how.
struct Recipe {
  Traced<Loss> loss;
  Weights weights;
  std::unique_ptr<UpdateRule> rule;
  std::vector<ParameterGroup> groups;
  std::optional<double> clip_norm;
  std::optional<LoraOptions> lora;
  std::vector<std::string> recompute;
  Conventions conventions;
};

enum class Task {
  evaluate,    // forward; updates nothing
  accumulate,  // forward and backward; adds the gradient of the sum of the terms to accumulators
  step,        // forward, backward and optimizer; the coefficients follow the batch's arguments
};

/// Which output of a graph holds what.
struct OutputPositions {
  std::optional<int> loss, terms, correct, predictions, gradient_norm;
  std::optional<int> culprit;  // in `trained`, a weight whose gradient is not finite, or -1
  std::size_t first_loss_sum = 0, loss_sums = 0;  // and how many (train/step/loss_sums.h)
};

/// Its updates happen only if the loss is finite and all indices are in range. With `clip_norm`,
/// the gradients must be finite too. Without, each weight is updated, and its gradient dropped, as
/// soon as the backward pass reaches it, so the elements that are not finite count as zeros.
struct StepGraph {
  ir::Graph graph;
  OutputPositions outputs;
  IndexCheck indices;
  bool is_sum = false;
  std::string obstacle_to_cutting;   // of an evaluation: an error, unless its batch is whole
  std::vector<std::string> tensors;  // all weights and state that the loss asks for
  std::vector<std::string> updated;  // those that the model itself updates
  std::vector<TrainedWeight> trained;
};

/// `inspect` sees the finished trace, and gives further outputs.
using Inspect =
    std::function<std::vector<Tensor>(Builder&, const Tensor& loss, const Tensor& norm)>;

StepGraph trace_step(const Recipe& recipe, Task task, std::span<const Type> batch,
                     const Inspect& inspect = {});

/// The optimizer on its own: it uses up the accumulators among `slots`. Its arguments are the
/// factor on those of the loss's first part, and the coefficients.
StepGraph trace_apply(const Recipe& recipe, std::span<const TrainedWeight> trained,
                      const Store& slots);

/// Tells an edited loss or custom optimizer from this one, as it is in training
/// (ops/fingerprint.h).
std::string fingerprint_of_loss(const Recipe& recipe, std::span<const Type> batch);

/// The examples in a batch whose first array has this shape.
inline std::int64_t rows_in(const Shape& shape) { return shape.empty() ? 1 : shape.front(); }

}  // namespace einloom

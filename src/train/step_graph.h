// Tracing a loss, its gradients and the optimizer into the graphs that a trainer runs.
#pragma once

#include <einloom/trainer.h>

#include "runtime/store.h"
#include "train/update_rule.h"

namespace einloom {

/// Where the contract of another training interface departs from the `Trainer`'s.
struct Conventions {
  bool always_updates_state = false;      // in evaluation too, and whatever the loss
  bool keeps_accumulators = false;        // after the optimizer's step; the caller clears them
  bool allows_unreached_weights = false;  // their gradient is zero
  bool allows_non_finite_loss = false;    // it still trains nothing, but is no error
};

/// What is trained, and how.
struct Recipe {
  Traced<Loss> loss;
  Weights weights;
  std::unique_ptr<UpdateRule> rule;
  std::vector<ParameterGroup> groups;  // the user's, then one for all other weights
  std::optional<double> clip_norm;
  std::optional<LoraOptions> lora;
  std::vector<std::string> recompute;
  Conventions conventions;
};

struct TrainedWeight {
  std::string name;
  Type type;
  int group = 0;
};

/// A slot is an f32 tensor that the trainer keeps beside a weight: one of the rule's moments, the
/// accumulator, or the master copy of a half-precision weight. Graphs see it as a state.
inline constexpr std::string_view slot_prefix = "einloom/";
inline constexpr std::string_view accumulator_slot = "accumulator";
inline constexpr std::string_view master_slot = "master";
std::string slot_name(std::string_view kind, std::string_view weight);

enum class Task {
  evaluate,    // forward; updates nothing
  accumulate,  // forward and backward; adds the gradient of the sum of the terms to accumulators
  step,        // forward, backward and optimizer; the coefficients follow the batch's arguments
};

/// Which output of a graph holds what.
struct OutputPositions {
  std::optional<int> loss, terms, correct, predictions, gradient_norm;
};

/// Its updates happen only if the loss and the gradient norm, where it has them, are finite.
struct StepGraph {
  ir::Graph graph;
  OutputPositions outputs;
  bool is_sum = false;
  std::vector<std::string> tensors;  // all weights and state that the loss asks for
  std::vector<TrainedWeight> trained;
};

/// `inspect` sees the finished trace, and gives further outputs.
using Inspect =
    std::function<std::vector<Tensor>(Builder&, const Tensor& loss, const Tensor& norm)>;

StepGraph trace_step(const Recipe& recipe, Task task, std::span<const Type> batch,
                     const Inspect& inspect = {});

/// The optimizer on its own: it uses up the accumulators. Its arguments are the factor on them, and
/// the coefficients.
StepGraph trace_apply(const Recipe& recipe, std::span<const TrainedWeight> trained);

/// The examples in a batch whose first array has this shape.
inline std::int64_t rows_in(const Shape& shape) { return shape.empty() ? 1 : shape.front(); }

}  // namespace einloom

// Checking a lifted ggml graph against ggml's own values and against finite differences.
#pragma once

#include <gtest/gtest.h>

#include "inspect/scene.h"
#include "lift/graph.h"
#include "support/graphs.h"

namespace einloom::testing {

/// Seeded values below `bound` in magnitude, marked as a parameter.
ggml_tensor* parameter(Scene& s, Shape ne, double bound = 1);

/// The elements of a tensor in host memory, in logical order.
Values values_of(const ggml_tensor* tensor);

/// Runs the scene's graph on ggml's CPU back end.
void compute(const Scene& scene);

/// The sum of the finite elements of `x`, each with a seeded weight.
Tensor weighted_sum(Trace& t, Tensor x);

/// The results of a ggml graph in float64, from the data that its leaves have now.
class Reference {
 public:
  explicit Reference(const std::vector<ggml_tensor*>& results, ggml_cgraph* order = nullptr);

  const std::vector<lift::Leaf>& leaves() const { return graph_.leaves(); }
  /// The results, then the new contents of the leaves that are written.
  std::vector<Values> values() const;
  /// How many nodes of this op the results need, once they are simplified.
  std::int64_t count(ir::Op op) const;

  /// The gradient of the first result's `weighted_sum` by each leaf. Empty but for parameters.
  std::vector<Values> gradients() const;
  /// Succeeds if each parameter's gradient gives the slopes along two seeded directions.
  ::testing::AssertionResult has_right_gradients() const;

 private:
  using Finish = std::function<Outputs(Trace&, const lift::Lifted&, const std::vector<Tensor>&)>;

  ir::Graph trace(const Finish& finish) const;
  ir::Graph forward() const;

  lift::Graph graph_;
  std::vector<Type> types_;
  std::vector<Values> data_;
};

/// Succeeds if no element is off by more than `share` of the largest expected magnitude.
::testing::AssertionResult is_near(const Values& actual, const Values& expected, double share);

/// Adds `result` to the scene and computes that. It and every leaf that is written must be as the
/// lifted graph has them.
void expect_as_in_ggml(Scene& scene, ggml_tensor* result, double share = 1e-5);

}  // namespace einloom::testing

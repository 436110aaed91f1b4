// What a plan costs, as its structure: steps, copies and memory. tests/ops checks the values.
#include "plan/plan.h"

#include <einloom/einloom.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "passes/decompose.h"
#include "passes/simplify.h"
#include "plan/loop.h"
#include "support/graphs.h"

namespace einloom::testing {
namespace {

using plan::Plan;

Plan plan_of(const Traced<Outputs>& function, const std::vector<Shape>& shapes,
             const plan::PlanOptions& options = {}) {
  std::vector<Type> types;
  types.reserve(shapes.size());
  for (const Shape& shape : shapes) types.push_back({DType::f32, shape});
  const auto has_kernel = [](const ir::Graph&, const ir::Node& node) {
    return node.op >= ir::Op::attention;
  };
  return plan::make_plan(simplify(decompose(traced(function, types), has_kernel)), options);
}

/// The steps whose line in the plan's text contains `word`.
int count(const Plan& plan, std::string_view word) {
  return static_cast<int>(std::ranges::count_if(plan.steps, [&](const plan::Step& step) {
    return to_text(Plan{plan.buffers, {step}}).find(word) != std::string::npos;
  }));
}

TEST(Fusion, AChainWithViewsAndBroadcastsIsOneLoop) {
  const Plan plan = plan_of(
      [](Trace&, Tensor x, Tensor bias) {
        Tensor y = reshape(gelu(x + bias), {6, 5, 8});
        return where(y > 0, y * y, exp(y));
      },
      {{30, 8}, {8}});
  EXPECT_EQ(plan.steps.size(), 1) << to_text(plan);
  EXPECT_EQ(plan.arena_bytes, 0);
}

TEST(Fusion, RowReductionsJoinWhatComesBeforeAndAfter) {
  const auto function = [](Trace&, Tensor x, Tensor residual, Tensor scale) {
    return softmax(layer_norm(x + residual, scale) * 2);
  };
  const Plan plan = plan_of(function, {{4, 9, 33}, {4, 9, 33}, {33}});
  EXPECT_EQ(plan.steps.size(), 1) << to_text(plan);
  EXPECT_EQ(plan.arena_bytes, 0);
}

TEST(Fusion, ANormsBackwardPassIsOneLoopWithItsScalesGradient) {
  const auto function = [](Trace&, Tensor x, Tensor scale, Tensor weight) {
    return gradients(sum(pow(linear(rms_norm(x, scale), weight), 2)), {x, scale});
  };
  const Plan plan = plan_of(function, {{100, 32}, {32}, {8, 32}});
  EXPECT_EQ(count(plan, "loop [100 32]"), 2) << to_text(plan);
  EXPECT_EQ(count(plan, "total_sum"), 1) << to_text(plan);
}

TEST(Fusion, ProductsOfTwoVectorsAreLoops) {
  const auto function = [](Trace&, Tensor a, Tensor b) {
    return gradients(sum(tanh(dot("b [c], b [c] -> b", a, b))), {a, b});
  };
  const Plan plan = plan_of(function, {{50, 40}, {50, 40}});
  EXPECT_EQ(count(plan, "matmul"), 0) << to_text(plan);
}

TEST(Sorting, TopKAsksForNoMoreThanItReads) {
  const auto sorted = [](const Traced<Outputs>& function) {
    return std::get<plan::Call>(plan_of(function, {{3, 100}}).steps.at(0).work).results[0].shape;
  };
  EXPECT_EQ(sorted([](Trace&, Tensor x) { return top_k(x, 5).values; }), (Shape{3, 5}));
  EXPECT_EQ(sorted([](Trace&, Tensor x) {
              return Outputs{top_k(x, 5).values, sort(x, 1, {.descending = true}).indices};
            }),
            (Shape{3, 100}));
}

TEST(Layout, ProductsTakeTransposedAndSlicedOperandsWithoutCopies) {
  const auto function = [](Trace&, Tensor x, Tensor weight) {
    Tensor y = dot("b [c], [c] d -> b d", x[{Slice{}, Slice{0, 20}}], weight);
    return gradients(sum(tanh(y)), {weight});
  };
  const Plan plan = plan_of(function, {{50, 40}, {20, 30}});
  EXPECT_EQ(count(plan, "matmul"), 2) << to_text(plan);
  EXPECT_EQ(count(plan, "copy"), 0) << to_text(plan);
}

TEST(Layout, ImagesStayChannelsLastBetweenLayers) {
  const auto function = [](Trace&, Tensor x, Tensor first, Tensor second) {
    Tensor y = max_pool(relu(convolution(x, first)), 2);
    return gradients(sum(pow(convolution(y, second), 2)), {first, second});
  };
  const Plan plan = plan_of(function, {{2, 3, 12, 12}, {8, 3, 3, 3}, {4, 8, 3, 3}});
  EXPECT_EQ(count(plan, "copy"), 1) << "only the input is reordered\n" << to_text(plan);
}

TEST(Memory, AttentionStoresNoScores) {
  const auto function = [](Trace&, Tensor q, Tensor k, Tensor v) {
    return gradients(sum(pow(attention(q, k, v, {.causal = true}), 2)), {q, k, v});
  };
  const Shape heads = {1, 2048, 2, 8};
  EXPECT_LT(plan_of(function, {heads, heads, heads}).arena_bytes, 3 * Type({}, heads).bytes());
}

TEST(Memory, ACacheIsWrittenInPlace) {
  const auto function = [](Trace& t, Tensor row, Tensor position) {
    Tensor cache = t.state("cache", {4096, 64});
    Tensor next = scatter(cache, position.as(DType::i32), row, 0);
    t.update(cache, next);
    return linear(row, next);
  };
  const Plan plan = plan_of(function, {{1, 64}, {1, 1}});
  EXPECT_EQ(count(plan, "copy"), 0) << to_text(plan);
  EXPECT_LT(plan.arena_bytes, 1000);
}

Outputs momentum_step(Trace& t, Tensor x, int layers, bool shared) {
  std::vector<Tensor> weights;
  for (int layer = 0; layer < layers; ++layer) {
    if (layer == 0 || !shared)
      weights.push_back(t.weight("w" + std::to_string(layer), {256, 256}, init::he));
    x = tanh(linear(x, weights.back()));
  }
  const std::vector<Tensor> slopes = gradients(sum(x), weights);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    Tensor velocity = t.state("v" + std::to_string(i), {256, 256});
    Tensor next = 0.9 * velocity + slopes[i];
    t.update(velocity, next);
    t.update(weights[i], weights[i] - 0.1 * next);
  }
  return {};
}

constexpr std::size_t gradient_bytes = sizeof(float) * 256 * 256;

TEST(Memory, EachUpdateIsOneLoopAndFreesItsGradientBeforeTheNext) {
  const Plan plan =
      plan_of([](Trace& t, Tensor x) { return momentum_step(t, x, 20, false); }, {{2, 256}});
  EXPECT_EQ(count(plan, "loop [65536]"), 20) << to_text(plan);
  EXPECT_LT(plan.arena_bytes, 2 * gradient_bytes);
}

TEST(Memory, ASharedWeightsGradientsAreAddedAsTheyCome) {
  const Plan plan =
      plan_of([](Trace& t, Tensor x) { return momentum_step(t, x, 20, true); }, {{2, 256}});
  EXPECT_LT(plan.arena_bytes, 4 * gradient_bytes) << to_text(plan);
}

TEST(Memory, ASmallProductFreesItsLargeOperandBeforeTheNextIsMade) {
  const auto function = [](Trace&, Tensor x, Tensor wide, Tensor other, Tensor narrow) {
    const Tensor first = linear(x, wide);
    const Tensor second = linear(x, other);
    const Tensor of_first = linear(first, narrow);
    return of_first + linear(second, narrow);
  };
  const Plan plan = plan_of(function, {{64, 8}, {1024, 8}, {1024, 8}, {4, 1024}});
  EXPECT_LT(plan.arena_bytes, 2 * sizeof(float) * 64 * 1024) << to_text(plan);
}

int epilogues_of(const Traced<Outputs>& function, const std::vector<Shape>& shapes) {
  return count(plan_of(function, shapes, {.epilogues = true}), "+ loop");
}

TEST(Epilogues, EachActivationItsGradientAndEachUpdateFollowTheirProducts) {
  // Three forward, two through the hidden layers' tanh, and three updates.
  EXPECT_EQ(
      epilogues_of([](Trace& t, Tensor x) { return momentum_step(t, x, 3, false); }, {{2, 256}}),
      8);
}

TEST(Epilogues, ALoopMayMoveWithinARowButNotBetweenRows) {
  const auto mirrored = [](int axis) {
    return [axis](Trace&, Tensor x, Tensor weight) {
      Tensor y = linear(x, weight);
      return y + flip(y, axis);
    };
  };
  EXPECT_EQ(epilogues_of(mirrored(1), {{6, 5}, {4, 5}}), 1);
  EXPECT_EQ(epilogues_of(mirrored(0), {{6, 5}, {4, 5}}), 0);
}

TEST(Epilogues, NoneOverwritesWhatItsCallReads) {
  const auto function = [](Trace& t, Tensor weight) {
    Tensor state = t.state("state", {8, 8});
    t.update(state, tanh(linear(weight, state)));
    return Outputs{};
  };
  EXPECT_EQ(epilogues_of(function, {{8, 8}}), 0);
}

TEST(Guards, OneIsTakenOnlyIfItDecidesOnEveryStore) {
  for (const bool guards_both : {true, false}) {
    const auto function = [&](Trace& t, Tensor x, Tensor flag) {
      Tensor a = t.state("a", {100});
      Tensor b = t.state("b", {100});
      Tensor next = a + x;
      t.update(a, where(flag > 0, next, a));
      t.update(b, where(flag > 0, b + next, guards_both ? b : x));
      return Outputs{};
    };
    Plan plan = plan_of(function, {{100}, {}});
    auto& loop = std::get<plan::Loop>(plan.steps.back().work);
    EXPECT_EQ(plan::take_guard(loop, plan.buffers).has_value(), guards_both) << to_text(plan);
    EXPECT_EQ(count(plan, "select"), guards_both ? 0 : 1) << to_text(plan);
  }
}

TEST(View, ReshapesWithoutACopyWhereTheStridesAllow) {
  using plan::strides_after_reshape;
  EXPECT_EQ(strides_after_reshape({4, 6}, {6, 1}, {2, 1, 12}), (Shape{12, 0, 1}));
  EXPECT_EQ(strides_after_reshape({4, 6}, {1, 4}, {2, 2, 3, 2}), (Shape{2, 1, 8, 4}));
  EXPECT_EQ(strides_after_reshape({4, 6}, {-6, -1}, {3, 8}), (Shape{-8, -1}));
  EXPECT_EQ(strides_after_reshape({4, 6}, {0, 0}, {3, 8}), (Shape{0, 0}));
  EXPECT_EQ(strides_after_reshape({4, 6}, {1, 4}, {24}), std::nullopt);
  EXPECT_EQ(strides_after_reshape({4, 6}, {0, 1}, {3, 8}), std::nullopt);
}

}  // namespace
}  // namespace einloom::testing

#include <einloom/einloom.h>

#include <algorithm>

#include "ops/builder.h"
#include "support/devices.h"
#include "support/errors.h"

namespace einloom::testing {
namespace {

using Mapped = std::function<Tensor(Tensor, Tensor)>;

using VmapTest = DeviceTest;
ON_EVERY_DEVICE(VmapTest);

Tensor sines(Trace& t, const Shape& shape, double phase) {
  return sin(reshape(t.arange(element_count(shape)), shape) * 1.7 + phase);
}

Tensor below(Tensor x, int bound) { return (abs(x) * (bound - 0.01)).as(DType::i32); }

// Each takes two tensors of shape [2 4 2 4]. Together they use every op that has a batching rule.
const std::vector<std::pair<const char*, Mapped>> mapped_functions = {
    {"elementwise", [](Tensor x, Tensor y) { return where(x > y, exp(x), detach(y) * y); }},
    {"movement",
     [](Tensor x, Tensor y) {
       return cat({pad(flip(permute(x, {0, 3, 2, 1}), 1), {{1, 0}})[{0, Slice{.step = 2}}][0],
                   expand(y[{1, 0, 0, 0}], {2, 1})},
                  1);
     }},
    {"rows", [](Tensor x, Tensor y) { return softmax(x, 1) * log_softmax(y) + logsumexp(x * y); }},
    {"norms", [](Tensor x, Tensor y) { return sum(layer_norm(x) * rms_norm(y), {0, 2}); }},
    {"sort", [](Tensor x, Tensor y) { return sort(x, 1).values * y + argmax(y, 0); }},
    {"dot", [](Tensor x, Tensor y) { return dot("a b c [d], a e f [d] -> a b c e f", x, y); }},
    {"gather", [](Tensor x, Tensor y) { return gather(x, below(y, 4), 1) * y; }},
    {"scatter", [](Tensor x, Tensor y) { return scatter_reduce(x, below(y, 4), y, 1); }},
    {"cross_entropy", [](Tensor x, Tensor y) { return cross_entropy(x, argmax(y, -1)) * sum(y); }},
    {"rope",
     [](Tensor x, Tensor y) { return rope(x, {.positions = below(y[{0, 0, 0}], 9)}) + rope(y); }},
    {"attention", [](Tensor x, Tensor y) { return attention(x, y, x, {.causal = true}); }},
    {"attention with a mask and an offset",
     [](Tensor x, Tensor y) {
       const Tensor offset = below(y[{0, 0, 0, 0}], 3);
       const Tensor mask = detach(y[{0, Slice{}, 0}]);
       return attention(x, x, y, {.causal = true, .offset = offset, .mask = mask});
     }},
    {"attention with a window, sinks and slopes",
     [](Tensor x, Tensor y) {
       const Tensor by_head = y[{0, 0, Slice{}, 0}];
       return attention(x, x, y,
                        {.causal = true, .window = 2, .sinks = by_head, .slopes = by_head});
     }},
    {"experts",
     [](Tensor x, Tensor y) {
       return expert_linear(x, y[0], below(x[{Slice{}, Slice{}, Slice{}, 0}], 6), {true});
     }},
    {"recurrence",
     [](Tensor x, Tensor y) { return linear_recurrence(x, y / 2, x, {.decay = y}).outputs; }},
    {"convolution", [](Tensor x, Tensor y) { return convolution(x, y, {}, {.padding = 1}); }},
    {"grouped convolution",
     [](Tensor x, Tensor y) {
       return convolution(x, y[{Slice{}, Slice{0, 2}}], {}, {.groups = 2});
     }},
    {"cumsum", [](Tensor x, Tensor y) { return cumsum(x, 1) * cumsum(y, -1); }},
    {"interpolate",
     [](Tensor x, Tensor y) {
       return interpolate(x, 3, {Interpolation::linear}) * interpolate(y, 3);
     }},
    {"a custom gradient",
     [](Tensor x, Tensor y) {
       return custom_gradient(x * y, {x, y},
                              [&](Tensor dy) { return std::vector{dy * dy, y - dy}; });
     }},
    {"pools", [](Tensor x, Tensor y) { return max_pool(x, 2) * average_pool(y, 2); }},
};

// The function's value and its gradients by both operands, side by side.
Tensor with_gradients(const Mapped& function, Tensor x, Tensor y) {
  const Tensor value = function(x, y);
  const std::vector<Tensor> slopes = gradients(sum(sin(value)), {x, y});
  return cat({reshape(value, {-1}), reshape(slopes[0], {-1}), reshape(slopes[1], {-1})}, 0);
}

TEST_P(VmapTest, AgreesWithALoop) {
  struct Looping {
    const char* text;
    bool first, second;
  };
  for (const auto& entry : mapped_functions) {
    const auto example = [&](Tensor x, Tensor y) { return with_gradients(entry.second, x, y); };
    for (const Looping& looping : {Looping{"n [s...], n [s...] -> n [r]", true, true},
                                   Looping{"n [s...], [s...] -> n [r]", true, false},
                                   Looping{"[s...], n [s...] -> n [r]", false, true}}) {
      const auto gap = [&](Trace& t) {
        const Tensor xs = sines(t, {3, 2, 4, 2, 4}, 0.3);
        const Tensor ys = sines(t, {3, 2, 4, 2, 4}, 2);
        std::vector<Tensor> rows(3);
        for (int i = 0; i < 3; ++i) {
          rows[i] = example(xs[looping.first ? i : 0], ys[looping.second ? i : 0]);
        }
        const Tensor mapped = vmap(looping.text, example, looping.first ? xs : xs[0],
                                   looping.second ? ys : ys[0], axis("r", rows[0].size(0)));
        return max(abs(reshape(mapped, {-1}) - cat(rows, 0))) / max(abs(mapped));
      };
      EXPECT_LT(Program(gap, device())()[0].item(), 1e-5) << entry.first << ": " << looping.text;
    }
  }
}

TEST_P(VmapTest, NestsAndIsDifferentiable) {
  const auto gaps = [](Trace& t) {
    const Tensor x = sines(t, {2, 4, 3}, 0);
    const Tensor w = sines(t, {5, 4}, 1);
    const auto inner = [](Tensor a, Tensor b) { return sum(a * b); };
    const Tensor flat = vmap("a [c] b, d [c] -> b (d a)", inner, x, w);
    const Tensor nested = vmap(
        "a [c] b -> b ([d] a)", [&](Tensor row) { return vmap("[c], d [c] -> d", inner, row, w); },
        x, axis("d", 5));
    const Tensor plain = dot("a [c] b, d [c] -> b (d a)", x, w);
    const auto slope = [&](Tensor y) { return gradients(sum(y * y), {w})[0]; };
    return Outputs{max(abs(flat - plain)), max(abs(nested - plain)),
                   max(abs(slope(nested) - slope(plain)))};
  };
  for (const Array& gap : Program(gaps, device())()) EXPECT_LT(gap.item(), 1e-5);
}

TEST_P(VmapTest, KeepsACustomGradientForTheBackwardPassAroundIt) {
  const auto slope = [](Trace&, Tensor x) {
    const auto example = [](Tensor row) {
      return custom_gradient(sum(row), row, [&](Tensor dy) { return dy * row; });
    };
    const Tensor sums = vmap("b [c] -> b", example, x);
    return gradients(sum(sums * sums) / 2, {x});
  };
  EXPECT_EQ(Program(slope, device())(Array({2, 2}, {1, 2, 3, 4}))[0],
            Array({2, 2}, {3, 6, 21, 28}));
}

TEST_P(VmapTest, GivesSeveralOutputsAndConstants) {
  const auto model = [](Trace& t) {
    const auto [low, seven] = vmap<2>(
        "b [c] -> b, [1] b", [&](Tensor row) { return std::array{min(row), t.full({1}, 7)}; },
        reshape(t.arange(6), {2, 3}));
    return Outputs{low, seven};
  };
  const std::vector<Array> results = Program(model, device())();
  EXPECT_EQ(results[0], Array::of(DType::i32, {2}, {0, 3}));
  EXPECT_EQ(results[1], Array({1, 2}, {7, 7}));
}

TEST_P(VmapTest, DrawsRandomNumbersForEachExample) {
  const auto model = [](Trace& t) {
    return vmap("b -> b", [&](Tensor x) { return x + t.uniform({}); }, t.full({8}, 0));
  };
  std::vector<double> values = Program(model, device())()[0].values();
  std::ranges::sort(values);
  EXPECT_EQ(std::ranges::adjacent_find(values), values.end());
}

TEST(Vmap, CostDoesNotGrowWithTheLoopedSizes) {
  const auto nodes = [](std::int64_t size) {
    const auto builder = std::make_shared<Builder>();
    const Tensor x = builder->argument({DType::f32, {size, 8}});
    vmap("a [c], b [c] -> a b", [](Tensor p, Tensor q) { return dot("c, c ->", p, q); }, x, x);
    // Neither operand is repeated along the axis of the other.
    for (const ir::Node& node : builder->graph().nodes) EXPECT_NE(node.op, ir::Op::expand);
    return builder->graph().nodes.size();
  };
  EXPECT_EQ(nodes(2), nodes(100'000));
}

TEST(Vmap, RefusesAFunctionThatDoesNotFit) {
  Trace t = std::make_shared<Builder>()->trace();
  const Tensor x = t.full({2, 3}, 1);
  const auto same = [](Tensor row) { return row; };
  EXPECT_TRUE(fails_with([&] { vmap("b [c] -> b", same, x); },
                         {"vmap: the first output has [] in brackets", "returned f32[3]"}));
  EXPECT_TRUE(fails_with([&] { vmap("b [c]", same, x); }, {"the output is missing"}));
  EXPECT_TRUE(fails_with([&] { vmap<2>("b [c] -> b [c], b", same, x); }, {"function returned 1"}));
  const auto remembering = [&](Tensor row) {
    t.update(t.state("last", {3}), row);
    return row;
  };
  EXPECT_TRUE(fails_with([&] { vmap("b [c] -> b [c]", remembering, x); },
                         {"updates \"last\" with a different value for each example"}));
}

}  // namespace
}  // namespace einloom::testing

// What einx's conformance cases do not cover: its faults, our additions, gradients and node counts.
#include <einloom/einloom.h>

#include <cmath>

#include "ir/text.h"
#include "ops/builder.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

using Values = std::vector<double>;
using Model = std::function<Tensor(Trace&)>;

// 0, 1, 2, ... as f32.
Tensor counting(Trace& t, const Shape& shape) {
  return reshape(t.arange(element_count(shape)), shape).as(DType::f32);
}

// Values of either sign, no two alike.
Tensor wavy(Trace& t, const Shape& shape, double phase = 0.3) {
  return sin(counting(t, shape) * 1.7 + phase);
}

Tensor floats(Trace& t, const Shape& shape, const Values& values) {
  return t.constant(Array::of(DType::f32, shape, values));
}

Tensor integer_constant(Trace& t, const Shape& shape, const Values& values) {
  return t.constant(Array::of(DType::i32, shape, values));
}

class NotationTest : public DeviceTest {
 protected:
  static Values values(const Model& model) { return Program(model, device())()[0].values(); }

  // The largest difference between the two tensors that `both` returns.
  static double gap(const std::function<std::array<Tensor, 2>(Trace&)>& both) {
    return values([&](Trace& t) {
      const auto [a, b] = both(t);
      EXPECT_EQ(a.shape(), b.shape());
      return max(abs(a - b));
    })[0];
  }
};
ON_EVERY_DEVICE(NotationTest);

TEST_P(NotationTest, TakesADiagonalBeforeOtherAxes) {
  EXPECT_EQ(values([](Trace& t) { return id("a a b c -> a b c", counting(t, {2, 2, 2, 2})); }),
            (Values{0, 1, 2, 3, 12, 13, 14, 15}));
  EXPECT_EQ(values([](Trace& t) { return id("a b a a -> b a", counting(t, {2, 2, 2, 2})); }),
            (Values{0, 11, 4, 15}));
}

TEST_P(NotationTest, SetAtBroadcastsItsUpdates) {
  EXPECT_EQ(values([](Trace& t) {
              return set_at("[a] c, i, i", t.full({3, 2}, 0), integer_constant(t, {2}, {0, 2}),
                            floats(t, {2}, {70, 80}));
            }),
            (Values{70, 70, 0, 0, 80, 80}));
}

TEST_P(NotationTest, LogsumexpKeepsInfinities) {
  EXPECT_EQ(values([](Trace& t) {
              return logsumexp("a [b]", floats(t, {2, 2}, {INFINITY, 1, -INFINITY, -INFINITY}));
            }),
            (Values{INFINITY, -INFINITY}));
}

TEST_P(NotationTest, ConcatenatesDeepInsideGroups) {
  EXPECT_EQ(values([](Trace& t) {
              return id("y x a, y x b -> (y (x (a + b)))", counting(t, {2, 2, 1}),
                        counting(t, {2, 2, 2}) + 10);
            }),
            (Values{0, 10, 11, 1, 12, 13, 2, 14, 15, 3, 16, 17}));
}

TEST_P(NotationTest, WorksAlongNumbersAndRepeatsInBrackets) {
  EXPECT_EQ(values([](Trace& t) { return flip("a [3]", counting(t, {2, 3})); }),
            (Values{2, 1, 0, 5, 4, 3}));
  EXPECT_EQ(values([](Trace& t) { return roll("[a a]", counting(t, {2, 2}), shift({0, 1})); }),
            (Values{1, 0, 3, 2}));
  EXPECT_EQ(values([](Trace& t) { return sum("c [a b]...", counting(t, {2, 1, 2, 2, 1})); }),
            (Values{6, 22}));
}

TEST_P(NotationTest, NoCoordinateReachesANeighbouringRow) {
  // The fifth would wrap to offset 1 in 32 bits.
  const Values places{0, 4, 1, -1, -1, 5, 2, 0, 1 << 30, 1, 1, 2};
  EXPECT_EQ(values([&](Trace& t) {
              return get_at("[h w], p [2] -> p", counting(t, {2, 4}) + 1,
                            integer_constant(t, {6, 2}, places), lenient);
            }),
            (Values{0, 0, 0, 0, 0, 7}));
  EXPECT_EQ(values([&](Trace& t) {
              return add_at("[h w], p [2],", t.full({2, 4}, 0), integer_constant(t, {6, 2}, places),
                            1, lenient);
            }),
            (Values{0, 0, 0, 0, 0, 0, 1, 0}));
  EXPECT_EQ(values([](Trace& t) {
              return set_at("b [n], b,", t.full({2, 2}, 0), integer_constant(t, {2}, {2, -1}), 9,
                            lenient);
            }),
            (Values{0, 0, 0, 0}));
}

TEST_P(NotationTest, NumbersAreOperands) {
  EXPECT_EQ(values([](Trace& t) { return add(", , a", 1, 0.5, counting(t, {2})); }),
            (Values{1.5, 2.5}));
  EXPECT_EQ(values([](Trace& t) { return subtract(", a", 1, counting(t, {2})); }), (Values{1, 0}));
  EXPECT_EQ(values([](Trace& t) { return id("a, -> (a + 2)", counting(t, {2}), 7); }),
            (Values{0, 1, 7, 7}));
  // The 0 is no null pointer to an expression.
  EXPECT_EQ(values([](Trace& t) { return maximum(0, counting(t, {2}) - 0.5); }), (Values{0, 0.5}));
}

TEST_P(NotationTest, EinsumFollowsNumPy) {
  const auto of = [](const char* subscripts, const Shape& a, const Shape& b) {
    return values([&](Trace& t) { return einsum(subscripts, counting(t, a), counting(t, b)); });
  };
  EXPECT_EQ(of("ij,jk->ik", {2, 2}, {2, 2}), (Values{2, 3, 6, 11}));
  EXPECT_EQ(of("kj,ji", {2, 2}, {2, 2}), (Values{2, 6, 3, 11}));
  EXPECT_EQ(of("ii,j->j", {2, 2}, {3}), (Values{0, 3, 6}));
  EXPECT_EQ(of("...i,...i", {2, 1, 2}, {2, 2}), (Values{1, 3, 3, 13}));
  EXPECT_EQ(of("ij,ij->i", {2, 1}, {2, 3}), (Values{0, 12}));
  EXPECT_EQ(of("ij,jk->ik", {2, 0}, {0, 1}), (Values{0, 0}));
  EXPECT_EQ(values([](Trace& t) {
              const Tensor x = counting(t, {3});
              return einsum("i,i,i", x, x, x);
            }),
            Values{9});
}

TEST_P(NotationTest, LayersWorkAlongAnyAxes) {
  EXPECT_LT(gap([](Trace& t) {
              const Tensor x = wavy(t, {2, 6, 3, 2});
              return std::array{
                  layer_norm("b (g [c]) [s...]", x, axis("g", 2), NormOptions{.epsilon = 0.1}),
                  group_norm(x, 2, {}, {}, {.epsilon = 0.1})};
            }),
            1e-6);
  EXPECT_LT(gap([](Trace& t) {
              const Tensor x = wavy(t, {5, 3});
              return std::array{rms_norm("[c] b -> b [c]", x), rms_norm(permute(x, {1, 0}))};
            }),
            1e-6);
  EXPECT_LT(gap([](Trace& t) {
              const Tensor logits = wavy(t, {2, 4, 3});
              const Tensor labels = integer_constant(t, {3, 2}, {0, 3, 1, 2, 99, -1});
              const Tensor mask = t.arange(3) < 2;
              return std::array{
                  cross_entropy("b [k] t, t b, t -> b t", logits, labels, mask),
                  cross_entropy(permute(logits, {0, 2, 1}), permute(labels, {1, 0}), mask)};
            }),
            1e-6);
}

// Differences are taken inside the trace, where the reference keeps float64.
TEST(NotationGradients, MatchFiniteDifferences) {
  using Function = std::function<Tensor(Trace&, Tensor)>;
  const auto places = [](Trace& t) { return integer_constant(t, {3, 2}, {1, 2, 0, 0, 5, 1}); };
  const std::vector<Function> functions = {
      [](Trace&, Tensor x) { return id("a b b -> (b 2) a", x); },
      [](Trace&, Tensor x) { return id("a (1 + b) c -> c (1 + b) a", x); },
      [](Trace&, Tensor x) { return multiply("a b c, a c b -> b (c a)", x, x); },
      [](Trace&, Tensor x) { return logaddexp("a b b, d c c -> a b c d", x, 2 * x); },
      [](Trace&, Tensor x) { return stddev("[a] b [c]", x); },
      [](Trace&, Tensor x) { return max("a [b] c -> c a", x); },
      [](Trace&, Tensor x) { return prod("a [b c]", x); },
      [](Trace&, Tensor x) { return logsumexp("[a] b [c]", x); },
      [](Trace&, Tensor x) { return dot("a [b] [c], a [c] [d], e [d] [b] -> e a", x, x, x); },
      [](Trace&, Tensor x) { return einsum("abb,acd->da", x, x); },
      [](Trace&, Tensor x) { return softmax("[a] b [c]", x); },
      [](Trace&, Tensor x) { return sort("a [b] c", x); },
      [](Trace&, Tensor x) { return roll("a [b c]", flip("[a] b c", x), shift(1)); },
      [](Trace&, Tensor x) { return layer_norm("a [b] c", x); },
      [&](Trace& t, Tensor x) { return get_at("[a] b [c], p [2] -> b p", x, places(t), lenient); },
      [&](Trace& t, Tensor x) {
        return set_at("[a] b [c], p [2], p b", x, places(t), x[1], lenient);
      },
      [&](Trace& t, Tensor x) {
        return subtract_at("[a b] c, p [2], d p c", x, places(t), x * x, lenient);
      },
      [](Trace& t, Tensor x) { return cross_entropy("a [k] c, c", x, t.arange(3)); },
  };
  for (std::size_t i = 0; i < functions.size(); ++i) {
    const auto slopes = [&](Trace& t) {
      const auto loss = [&](Tensor at) {
        const Tensor y = functions[i](t, at);
        return sum(y * wavy(t, y.shape(), 1));
      };
      const Tensor x = wavy(t, {2, 3, 3});
      const Tensor direction = cos(counting(t, x.shape()) * 0.9);
      return Outputs{sum(gradients(loss(x), {x})[0] * direction),
                     (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6};
    };
    const std::vector<Array> result = Program(slopes, Device::open("reference"))();
    EXPECT_GT(std::abs(result[1].item()), 1e-3) << "function " << i;
    EXPECT_NEAR(result[0].item(), result[1].item(), 1e-5) << "function " << i;
  }
}

// Traces without running.
class NotationTrace : public ::testing::Test {
 protected:
  Tensor input(const Shape& shape, DType dtype = DType::f32) {
    return builder->argument({dtype, shape});
  }

  // The ops added since the last call, but for inputs.
  std::string ops() {
    std::string names;
    for (; seen < builder->graph().nodes.size(); ++seen) {
      const ir::Node& node = builder->graph().nodes[seen];
      if (node.op != ir::Op::input)
        names += (names.empty() ? "" : " ") + std::string(name_of(node));
    }
    return names;
  }

  std::vector<Shape> matmul_shapes() const {
    std::vector<Shape> shapes;
    for (const ir::Node& node : builder->graph().nodes) {
      if (node.op == ir::Op::matmul) shapes.push_back(node.type().shape);
    }
    return shapes;
  }

  std::shared_ptr<Builder> builder = std::make_shared<Builder>();
  Trace t = builder->trace();
  std::size_t seen = 0;
};

TEST_F(NotationTrace, MovesNoMoreThanItMust) {
  id("a b c -> a b c", input({2, 3, 4}));
  EXPECT_EQ(ops(), "");
  id("a (b c) 1 -> (a b) c", input({2, 12, 1}), axis("b", 3));
  EXPECT_EQ(ops(), "reshape");
  id("a 1 b c -> c a b 1", input({2, 1, 3, 4}));
  EXPECT_EQ(ops(), "permute");
  id("b t (h d) -> b h t d", input({2, 3, 8}), axis("h", 2));
  EXPECT_EQ(ops(), "reshape permute");
  id("b h t d -> b t (h d)", input({2, 2, 3, 4}));
  EXPECT_EQ(ops(), "permute reshape");
  id<2>("t (a + b) -> t a, t b", input({2, 5}), axis("a", 2));
  EXPECT_EQ(ops(), "slice slice");
  softmax("b h t [s]", input({1, 2, 3, 4}));
  EXPECT_EQ(ops(), "softmax");
  sum("a ([b]) c", input({2, 3, 4}));
  EXPECT_EQ(ops(), "sum");
  add("b t c, b t c", input({2, 3, 4}), input({2, 3, 4}));
  EXPECT_EQ(ops(), "add");
}

TEST_F(NotationTrace, NeverPermutesAWeightOrACache) {
  dot("b [c], d [c] -> b d", input({2, 4}), input({5, 4}));
  EXPECT_EQ(ops(), "matmul");
  dot("b t [c], d [c] -> b t d", input({2, 3, 4}), input({5, 4}));
  EXPECT_EQ(ops(), "reshape matmul reshape");
  dot("d [c], b t [c] -> b t d", input({5, 4}), input({2, 3, 4}));
  EXPECT_EQ(ops(), "reshape matmul reshape");
  dot("b h q [d], b h k [d] -> b h q k", input({2, 3, 4, 6}), input({2, 3, 5, 6}));
  EXPECT_EQ(ops(), "matmul");
  get_at("[v] c, b t -> t b c", input({9, 4}), input({2, 3}, DType::i32));
  EXPECT_EQ(ops(), "checked_index reshape permute reshape gather reshape");
  set_at("b [s] c, t, b t c", input({2, 9, 4}), input({3}, DType::i32), input({2, 3, 4}));
  EXPECT_EQ(ops(), "checked_index reshape expand scatter");
}

TEST_F(NotationTrace, ContractsInACheapOrder) {
  dot("o r, r i, t i -> t o", input({512, 4}), input({4, 512}), input({100, 512}));
  EXPECT_EQ(matmul_shapes(), (std::vector<Shape>{{100, 4}, {100, 512}}));
}

TEST_F(NotationTrace, ContractsALongChainFromItsThinEnd) {
  const Tensor m = input({64, 64});
  dot("a b, b c, c d, d e, e f, f -> a", m, m, m, m, m, input({64}));
  ASSERT_EQ(matmul_shapes().size(), 5);
  for (const Shape& shape : matmul_shapes()) EXPECT_EQ(element_count(shape), 64);
}

TEST_F(NotationTrace, FactoriesGetTheirShapeFromTheExpression) {
  Tensor y =
      dot("b [h w], c [h w] -> b c", input({2, 3, 4}), t.weight("w", init::he), axis("c", 5));
  EXPECT_EQ(y.shape(), (Shape{2, 5}));
  EXPECT_EQ(builder->declared()[0].tensor.shape(), (Shape{5, 3, 4}));
  const auto filled = [&](DType dtype) {
    return [&, dtype](const Shape& shape) { return t.full(shape, 1, dtype); };
  };
  EXPECT_EQ(sum("[a] b", filled(DType::f16), axis("a", 2), axis("b", 3)).dtype(), DType::f16);
  EXPECT_EQ(sum("[a] b", filled(DType::i32), axis("a", 2), axis("b", 3)).dtype(), DType::i32);
  EXPECT_TRUE(fails_with([&] { add("b c, c", y, [&](const Shape&) { return y; }); },
                         {"factory of the second input was asked for [5], but returned f32[2 5]"}));
}

TEST_F(NotationTrace, ARepeatedCallKeepsWhatIsItsOwn) {
  const Tensor x = input({2, 3});
  for (const double number : {1.0, 2.0}) {
    const Group group = t.group("layer", static_cast<int>(number));
    const int line = __LINE__ + 1;
    const ir::Node node = builder->graph().producer(builder->value(add("a b,", x, number)));
    EXPECT_EQ(builder->graph().producer(node.inputs[1]).get<ir::Literal>().fill.value, number);
    EXPECT_EQ(to_text(*node.origin), fmt::format("notation_test.cpp:{} (layer.{})", line, number));
  }
  EXPECT_EQ(sum("a [b]", x).shape(), Shape{2});
  EXPECT_EQ(sum("a [b]", x, ReduceOptions{.keepdims = true}).shape(), (Shape{2, 1}));
  EXPECT_EQ(sum("a [b]", input({2, 3}, DType::i32)).dtype(), DType::i32);
  ir::verify(builder->graph(), "the notation");
}

TEST_F(NotationTrace, SurvivesAFactoryThatFillsTheCache) {
  Tensor x = input({2});
  const auto busy = [&](const Shape&) {
    for (int size = 1; size < 3000; ++size) id("a -> a b", x, axis("b", size));
    return x;
  };
  for (int round = 0; round < 2; ++round) EXPECT_EQ(add("a, a", x, busy).shape(), Shape{2});
}

TEST_F(NotationTrace, AnEmptyUpdateChangesNothing) {
  const Tensor target = input({4, 2});
  const Tensor result = add_at("[n] c, p, p c", target, input({0}, DType::i32), input({0, 2}));
  EXPECT_EQ(builder->value(result), builder->value(target));
  EXPECT_EQ(add_at("[n] c, p, p c -> c [n]", target, input({0}, DType::i32), input({0, 2})).shape(),
            (Shape{2, 4}));
}

TEST_F(NotationTrace, ErrorsNameTheCallAndARemedy) {
  const Tensor x = input({2, 3});
  const Group group = t.group("mlp");
  const auto check = [](const std::function<void()>& call, std::string_view text) {
    EXPECT_TRUE(fails_with(call, {"notation_test.cpp:", text}));
  };
  check([&] { id("a b -> a c", x); }, "(mlp): id: the shapes do not tell the size of axis c");
  check([&] { add("a b, a", x, input({5}, DType::f16)); }, "inputs: f32[2 3], f16[5]");
  check([&] { id("a (1 + b) -> a, a b", x); }, "write id<2>(...)");
  check([&] { roll("a [b]", x); }, "as in shift(1)");
  check([&] { roll("a [b]", x, shift({1, 2})); }, "2 shifts for 1 axis");
  check([&] { flip("a [b]", x, shift(1)); }, "only roll takes a shift");
  check([&] { add("a b, b", x, Shape{3}); }, "only shape queries take a shape");
  check([&] { add("a b, b", x); }, "the expression has 2 inputs, but the call has 1");
  check([&] { add("a b, b", x, Tensor()); }, "never given a value");
  check([&] { add(",", 1, 2); }, "at least one operand must be a Tensor");
  check([&] { get_at("[a] b, p q -> p q b", x, x); }, "(mlp): get_at: coordinates must be integ");
  check([&] { id("a, -> (a + 1)", t.arange(2), std::int64_t{1} << 40); }, "does not fit i32");
  check([&] { add("a b, a b", x, std::make_shared<Builder>()->argument(type_of(x))); },
        "another trace");
  check([&] { get_at("[a b], [2] ->", input({1 << 16, 1 << 16}), t.arange(2)); }, "than i32 can");
  EXPECT_TRUE(fails_with([] { axis("a", std::vector<Shape>{{1, 2}, {3}}); }, {"different length"}));
  EXPECT_TRUE(fails_with([&] { solve_axes("a...", x)["a"]; }, {"use list(\"a\")"}));
  EXPECT_TRUE(fails_with([] { detail::call_notation("summ", "a", {}); }, {"summ", " sum "}));
}

}  // namespace
}  // namespace einloom::testing

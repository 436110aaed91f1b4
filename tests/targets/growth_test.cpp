// What the cpu device's layers need as they grow, and how their work divides among threads.
#include <einloom/einloom.h>
#include <gtest/gtest.h>

#include "support/samples.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

class Growth : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!Device::why_missing("cpu").empty()) GTEST_SKIP() << Device::why_missing("cpu");
  }

  /// Of a training step on `[1 tokens 4 16]`.
  static double working_memory(const std::function<Tensor(Trace&, Tensor)>& layer,
                               std::int64_t tokens) {
    const auto loss = [&](Trace& t, Tensor x) {
      return mean_loss(sin(layer(t, x * t.weight("gain", {16}, init::ones))));
    };
    const Trainer trainer(loss, Weights(Device::open("cpu")));
    return static_cast<double>(trainer.memory({Array(DType::f32, {1, tokens, 4, 16})}).working);
  }
};

TEST_F(Growth, AttentionWithEveryOptionIsLinearInMemory) {
  const auto layer = [](Trace& t, Tensor x) {
    return attention(x, x, slice(x, 3, {0, 8}),
                     {.causal = true,
                      .window = 100,
                      .first_keys = t.full({x.size(1)}, 0, DType::i32),
                      .cap = 30,
                      .sinks = t.weight("sinks", {4}, init::zeros),
                      .slopes = t.full({4}, 0.5)});
  };
  EXPECT_LT(working_memory(layer, 10000), 10.1 * working_memory(layer, 1000));
}

TEST_F(Growth, ARecurrenceKeepsNoStateForEachToken) {
  const auto layer = [](Trace&, Tensor x) {
    return linear_recurrence(x, x, x, {.decay = sigmoid(x), .probe = x, .erase = -x}).outputs;
  };
  constexpr std::int64_t tokens = 100'000;
  EXPECT_LT(working_memory(layer, tokens), tokens * 4 * 16 * 16 * sizeof(float));
}

// In one loop, the values of so many tokens left more gaps than ggml's allocator can list.
TEST_F(Growth, ALongRecurrenceRunsAsItsBodyOnGgml) {
  const auto slopes = [](Trace&, Tensor x) {
    const RecurrenceOptions options = {.decay = sigmoid(x), .probe = x / 8, .erase = -x};
    return gradients(sum(sin(linear_recurrence(x, x / 8, x, options).outputs)), {x});
  };
  const Array x = reals({1, 300, 2, 8}, -1, 1).draw(1);
  EXPECT_TRUE(agrees(Program(slopes, Device::open("ggml:CPU"))(x)[0],
                     Program(slopes, Device::open("cpu"))(x)[0], "ggml:CPU"));
}

// Each step leaves a gap in ggml's memory, whose allocator aborts at the 257th.
TEST_F(Growth, ALongGruTrainsOnGgml) {
  const auto slopes = [](Trace&, Tensor x, Tensor weight) {
    return gradients(sum(sin(gru(x, {weight, weight}).outputs)), {x, weight});
  };
  const std::vector inputs = {reals({2, 400, 8}).draw(1), reals({24, 8}, -0.3, 0.3).draw(2)};
  const std::vector<Array> expected = Program(slopes, Device::open("cpu"))(inputs);
  const std::vector<Array> actual = Program(slopes, Device::open("ggml:CPU"))(inputs);
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(agrees(actual[i], expected[i], "ggml:CPU"));
}

TEST_F(Growth, ExpertsThatAreNotUsedTakeNoMemory) {
  const auto with_experts = [](int count) {
    const auto layer = [&](Trace& t, Tensor x) {
      return expert_linear(x, t.state("experts", {count, 32, 16}),
                           t.full({1, 500, 4}, 0, DType::i32));
    };
    return working_memory(layer, 500);
  };
  EXPECT_EQ(with_experts(128), with_experts(4));
}

// Shares start in the middle of a group of heads, and cut each expert's product.
TEST_F(Growth, AnyNumberOfThreadsGivesTheResultsOfOne) {
  const auto layers = [](Trace&, const std::vector<Tensor>& x) {
    const Tensor mixed =
        linear_recurrence(x[0], x[0] / 8, x[1], {.decay = x[2], .rates = x[3]}).outputs;
    const Tensor y = expert_linear(mixed, x[4], x[5]);
    Outputs results = gradients(sum(y * y), {x.begin(), x.end() - 1});
    results.tensors.push_back(y);
    return results;
  };
  const std::vector inputs = {reals({2, 70, 2, 32}).draw(1),    reals({2, 70, 8, 40}).draw(2),
                              positives({2, 70, 8, 1}).draw(3), reals({8, 32}, -1, 0).draw(4),
                              reals({5, 50, 40}).draw(5),       integers({2, 70, 8}, 0, 4).draw(6)};
  const std::vector<Array> expected = Program(layers, Device::open("cpu", {.threads = 1}))(inputs);
  for (const int threads : {3, 6}) {
    const std::vector<Array> actual =
        Program(layers, Device::open("cpu", {.threads = threads}))(inputs);
    for (std::size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(agrees(actual[i], expected[i], "cpu")) << threads << " threads, result " << i;
  }
}

}  // namespace
}  // namespace einloom::testing

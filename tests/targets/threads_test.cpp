// Models that are large enough for their kernels to be divided among threads, which small work is
// not. `make sanitize-threads` runs these.
#include <einloom/einloom.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <future>

#include "support/samples.h"

namespace einloom::testing {
namespace {

Loss transformer(Trace& t, Tensor tokens, Tensor labels) {
  Tensor x = dropout(embedding(tokens, t.weight("table", {101, 96}, init::normal(1))), 0.1);
  const auto heads = [&](const char* name, std::int64_t count) {
    return dot("b t [c], h d [c] -> b t h d", rms_norm(x),
               t.weight(name, {count, 24, 96}, init::normal(0.1)));
  };
  Tensor queries = rope(heads("q", 4));
  Tensor keys = rope(heads("k", 2));
  x = x + id("b t h d -> b t (h d)", attention(queries, keys, heads("v", 2), {.causal = true}));
  x = layer_norm(x, t.weight("scale", {96}, init::ones));
  x = gelu(linear(x, t.weight("up", {700, 96}, init::he)));
  return cross_entropy_loss(linear(x, t.weight("head", {101, 700}, init::glorot)), labels);
}

Loss convolutional(Trace& t, Tensor images, Tensor labels) {
  Tensor x = convolution(images, t.weight("filters", {24, 3, 3, 3}, init::he));
  x = convolution(relu(x), t.weight("more", {24, 24, 3, 3}, init::he), {}, {.padding = 1});
  x = average_pool(max_pool(relu(x), 2), 2);
  x = sort(x).values;
  return cross_entropy_loss(
      dot("b [c h w], k [c h w] -> b k", x, t.weight("head", {10, 24, 9, 9}, init::normal(0.01))),
      labels);
}

struct Model {
  const char* name;
  Loss (*loss)(Trace&, Tensor, Tensor);
  Sample inputs, labels;
};

class Threads : public ::testing::TestWithParam<Model> {
 protected:
  void SetUp() override {
    if (std::ranges::count(Device::names(), "cpu") == 0) GTEST_SKIP() << "this build has no cpu";
  }

  static std::vector<double> losses(const Model& model, int threads) {
    const Weights weights(Device::open("cpu", {.threads = threads}), {.seed = 1});
    Trainer trainer(model.loss, weights, AdamW{.rate = 1e-3});
    std::vector<double> losses(3);
    for (double& loss : losses)
      loss = trainer.step(model.inputs.draw(1), model.labels.draw(2)).loss();
    return losses;
  }
};

TEST_P(Threads, ThreeTrainAsOneDoes) {
  const std::vector<double> one = losses(GetParam(), 1), three = losses(GetParam(), 3);
  EXPECT_LT(one.back(), one.front());
  for (std::size_t step = 0; step < one.size(); ++step)
    EXPECT_NEAR(three[step], one[step], 1e-4 * one[step]);
}

#ifdef EINLOOM_HAS_CPU
// A step is compiled on one side of the caller's region, and then runs on both.
TEST_P(Threads, InsideTheCallersRegionTheyTrainAsOutside) {
  const Model& model = GetParam();
  const std::vector<double> expected = losses(model, 1);
  for (const bool starts_inside : {false, true}) {
    const Weights weights(Device::open("cpu", {.threads = 3}), {.seed = 1});
    Trainer trainer(model.loss, weights, AdamW{.rate = 1e-3});
    for (std::size_t step = 0; step < expected.size(); ++step) {
      double loss = 0;
      const auto train = [&] {
        loss = trainer.step(model.inputs.draw(1), model.labels.draw(2)).loss();
      };
      if (starts_inside == (step % 2 == 0)) {
#pragma omp parallel num_threads(2)
#pragma omp single
        train();
      } else {
        train();
      }
      EXPECT_NEAR(loss, expected[step], 1e-4 * expected[step]) << "step " << step;
    }
  }
}
#endif

TEST_P(Threads, TrainersSideBySideGiveTheSameBits) {
  auto other = std::async(std::launch::async, losses, GetParam(), 2);
  const std::vector<double> own = losses(GetParam(), 2);
  EXPECT_EQ(own, other.get());
}

INSTANTIATE_TEST_SUITE_P(, Threads,
                         ::testing::Values(Model{"transformer", transformer,
                                                 integers({9, 131}, 0, 100),
                                                 integers({9, 131}, 0, 100)},
                                           Model{"convolutional", convolutional,
                                                 reals({13, 3, 38, 38}), integers({13}, 0, 9)}),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace einloom::testing

// A model in ggml's calls trains with the kernels of the same model in einloom's.
#include <einloom/einloom.h>
#include <einloom/ggml_model.h>

#include <algorithm>
#include <sstream>

#include "lifted.h"
#include "support/ggml_versions.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

using T = ggml_tensor*;

constexpr std::int64_t examples = 4, kinds = 10;

/// The steps of a plan on the cpu device.
struct Steps {
  std::vector<std::string> kernels;  // with their operands' shapes, sorted
  int loops = 0;
  int copies = 0;
  std::string text;
};

Steps steps_of(const Traced<Outputs>& logits, const Weights& weights, const Sample& inputs,
               std::int64_t rows) {
  const auto loss = [&](Trace& t, Tensor x, Tensor labels) {
    return mean(cross_entropy(reshape(logits(t, {x}).tensors[0], {rows, kinds}), labels));
  };
  const std::string all =
      Trainer(loss, weights).explain({inputs.draw(0), integers({rows}, 0, kinds - 1).draw(1)});
  Steps steps{.text = all.substr(all.find("on cpu:"))};
  std::istringstream lines(steps.text);
  for (std::string line; std::getline(lines, line);) {
    if (line.find('#') == std::string::npos) continue;
    line.erase(line.find('#'));
    if (!line.starts_with("loop")) steps.kernels.push_back(line);
    steps.loops += line.starts_with("loop") ? 1 : 0;
    steps.copies += line.find(" copy") != std::string::npos ? 1 : 0;
  }
  std::ranges::sort(steps.kernels);
  return steps;
}

class Kernels : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(Device::names(), "cpu") == 0) GTEST_SKIP() << "no cpu device";
  }

  void expect_the_same(T input, T output, const Traced<Outputs>& twin, const Sample& inputs) {
    const Device cpu = Device::open("cpu");
    const ggml::Model model(output, cpu, {.inputs = {input}});
    const auto lifted_logits = [&](Trace& t, Tensor x) { return model(t, {x}); };
    const Steps lifted = steps_of(lifted_logits, model.weights(), inputs, ggml_nrows(output));
    const Steps written = steps_of(twin, Weights(cpu), inputs, ggml_nrows(output));
    SCOPED_TRACE(lifted.text + written.text);
    EXPECT_EQ(lifted.kernels, written.kernels);
    EXPECT_LE(lifted.copies, written.copies);
    EXPECT_LE(lifted.loops, written.loops);
  }

  T product(T x, std::int64_t outputs) {
    return ggml_mul_mat(s, parameter(s, {x->ne[0], outputs}), x);
  }
  T dense(T x, std::int64_t outputs) {
    return ggml_add(s, product(x, outputs), parameter(s, {outputs}));
  }

  Tensor weight(Trace& t, const Shape& shape) {
    return t.weight(std::to_string(weights_++), shape, init::he);
  }
  Tensor product(Trace& t, Tensor x, std::int64_t outputs) {
    return dot("... [c], d [c] -> ... d", x, weight(t, {outputs, x.size(-1)}));
  }
  Tensor dense(Trace& t, Tensor x, std::int64_t outputs) {
    return add("b d, d", product(t, x, outputs), weight(t, {outputs}));
  }

  Scene s;

 private:
  int weights_ = 0;
};

TEST_F(Kernels, OfAPerceptron) {
  T x = s.reals({48, examples});
  const auto twin = [&](Trace& t, Tensor y) { return dense(t, relu(dense(t, y, 40)), kinds); };
  expect_the_same(x, dense(ggml_relu(s, dense(x, 40)), kinds), twin, reals({examples, 48}));
}

TEST_F(Kernels, OfAConvolutionalNetwork) {
  T images = s.reals({144, examples});
  T x = ggml_reshape_4d(s, images, 12, 12, 1, examples);
  for (const std::int64_t outputs : {8, 16}) {
    x = exact_conv_2d(s, parameter(s, {3, 3, x->ne[2], outputs}), x, 1, 1, 1, 1, 1, 1);
    x = ggml_relu(s, ggml_add(s, x, parameter(s, {1, 1, outputs})));
    x = ggml_pool_2d(s, x, GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0);
  }
  const auto twin = [&](Trace& t, Tensor y) {
    for (const std::int64_t outputs : {8, 16}) {
      y = convolution(y, weight(t, {outputs, y.size(1), 3, 3}), weight(t, {outputs}),
                      {.padding = 1});
      y = max_pool(relu(y), 2);
    }
    return dense(t, reshape(y, {examples, -1}), kinds);
  };
  expect_the_same(images, dense(ggml_reshape_2d(s, x, 144, examples), kinds), twin,
                  reals({examples, 1, 12, 12}));
}

TEST_F(Kernels, OfATransformer) {
  constexpr std::int64_t length = 12, width = 32, heads = 2, head = width / heads;
  T tokens = s.listed({length * examples}, i32, {0});
  T positions = s.listed({length}, i32, {0});
  const auto norm = [&](T y) {
    return ggml_mul(s, ggml_rms_norm(s, y, 1e-5F), parameter(s, {width}));
  };
  T x = ggml_get_rows(s, parameter(s, {width, kinds}), tokens);
  T h = norm(x);
  const auto split = [&] {
    return ggml_reshape_4d(s, product(h, width), head, heads, length, examples);
  };
  const auto turned = [&] {
    return ggml_permute(s, ggml_rope(s, split(), positions, head, GGML_ROPE_TYPE_NEOX), 0, 2, 1, 3);
  };
  T mixed = ggml_mul_mat(s, turned(), turned());
  mixed = diag_mask_inf(s, ggml_scale(s, mixed, 0.25F), 0);
  const bool adds_mask = mixed->op == GGML_OP_ADD;
  mixed = ggml_soft_max(s, mixed);
  mixed = ggml_mul_mat(s, ggml_cont(s, ggml_permute(s, split(), 1, 2, 0, 3)), mixed);
  mixed = ggml_cont_2d(s, ggml_permute(s, mixed, 0, 2, 1, 3), width, length * examples);
  x = ggml_add(s, x, product(mixed, width));
  h = norm(x);
  x = ggml_add(s, x, product(ggml_swiglu_split(s, product(h, 40), product(h, 40)), width));

  const auto twin = [&](Trace& t, Tensor y) {
    y = embedding(y, weight(t, {kinds, width}));
    Tensor normed = rms_norm(y, weight(t, {width}));
    const auto by_heads = [&] {
      return reshape(product(t, normed, width), {examples, length, heads, head});
    };
    AttentionOptions options{.causal = !adds_mask};
    if (adds_mask) options.mask = t.state("mask", {1, 1, length, length}, DType::f32);
    Tensor out = attention(rope(by_heads()), rope(by_heads()), by_heads(), options);
    y = y + product(t, reshape(out, y.shape()), width);
    normed = rms_norm(y, weight(t, {width}));
    y = y + product(t, silu(product(t, normed, 40)) * product(t, normed, 40), width);
    return product(t, rms_norm(y, weight(t, {width})), kinds);
  };
  expect_the_same(tokens, product(norm(x), kinds), twin, integers({examples, length}, 0, 9));
}

}  // namespace
}  // namespace einloom::testing

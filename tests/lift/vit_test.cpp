// A vision transformer in plain ggml, against PyTorch. vit_fixture.py has the same model.
#include <einloom/ggml_model.h>
#include <einloom/trainer.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lifted.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/ggml_versions.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

using T = ggml_tensor*;

constexpr std::int64_t batch = 2, width = 8, heads = 2, hidden = 12, classes = 5;

struct Vit {
  Vit() {
    T kernel = draw({2, 2, 3, width});
    T x = ggml_add(s, exact_conv_2d(s, kernel, images, 2, 2, 0, 0, 1, 1), draw({1, 1, width}));
    x = ggml_cont(s, ggml_transpose(s, ggml_reshape_3d(s, x, 6, width, batch)));
    x = ggml_concat(s, ggml_repeat_4d(s, draw({width}), width, 1, batch, 1), x, 1);
    x = block(block(ggml_add(s, x, draw({width, 7}))));
    logits = linear(norm(ggml_view_2d(s, x, width, batch, x->nb[2], 0)), classes);
  }

  T draw(const Shape& ne, double low = -0.5, double high = 0.5) {
    T tensor = s.listed(ne, f32, reals(ne, low, high).draw(parameters.size() + 1).values());
    return parameters.emplace_back(tensor);
  }

  T linear(T x, std::int64_t outputs) {
    x = ggml_mul_mat(s, draw({x->ne[0], outputs}), x);
    return ggml_add(s, x, draw({outputs}));
  }

  T norm(T x) {
    x = ggml_mul(s, ggml_norm(s, x, 1e-5F), draw({width}, 0.5, 1.5));
    return ggml_add(s, x, draw({width}));
  }

  T block(T x) {
    T fused = linear(norm(x), 3 * width);
    const auto part = [&](int index) {
      return ggml_view_4d(s, fused, width / heads, x->ne[1], heads, batch, fused->nb[1],
                          width / heads * sizeof(float), fused->nb[2],
                          index * width * sizeof(float));
    };
    T mixed = ggml_flash_attn_ext(s, part(0), part(1), part(2), nullptr, 0.5F, 0, 0);
    x = ggml_add(s, x, linear(ggml_reshape(s, mixed, x), width));
    return ggml_add(s, x, linear(ggml_gelu(s, linear(norm(x), hidden)), width));
  }

  Scene s;
  T images = s.reals({6, 4, 3, batch});
  std::vector<T> parameters;
  T logits;
};

using VisionTransformer = DeviceTest;

TEST_P(VisionTransformer, HasPyTorchsLossAndGradients) {
  const auto expected = nlohmann::json::parse(read_file(EINLOOM_SOURCE_DIR "/tests/data/vit.json"));
  const Vit vit;
  const ggml::Model model(vit.logits, device(),
                          {.inputs = {vit.images}, .parameters = vit.parameters});
  const auto loss = [&](Trace& t, Tensor images, Tensor labels) {
    return cross_entropy_loss(model(t, {images}), labels);
  };
  Trainer trainer(loss, model.weights());
  const Results half = trainer.accumulate(2 * batch, reals({batch, 3, 4, 6}).draw(0),
                                          Array::of(DType::i32, {batch}, {3, 1}));
  EXPECT_NEAR(half.loss(), expected["loss"].get<double>(), 1e-5);
  ASSERT_EQ(expected["gradients"].size(), vit.parameters.size());
  for (std::size_t i = 0; i < vit.parameters.size(); ++i) {
    Values gradient = trainer.accumulator(model.name_of(vit.parameters[i])).values();
    for (double& value : gradient) value *= 2;
    EXPECT_TRUE(is_near(gradient, expected["gradients"][i].get<Values>(), 2e-5)) << i;
  }
}

ON_EVERY_DEVICE(VisionTransformer);

}  // namespace
}  // namespace einloom::testing

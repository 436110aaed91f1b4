// A small diffusion U-Net, with each layer spelled as stable-diffusion.cpp spells it.
#include <cmath>

#include "ggml_ops/linked.h"
#include "inspect/check.h"
#include "lifted.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using T = ggml_tensor*;

constexpr std::int64_t latents = 2, channels = 16, head_width = 8;

class UNet {
 public:
  explicit UNet(Scene& s) : s_(s), context_(s.reals({24, 5, latents})) {}

  T predict_noise() {
    time_ = ggml_timestep_embedding(s_, s_.listed({latents}, f32, {999, 41}), channels, 10000);
    time_ = linear(ggml_silu_inplace(s_, linear(time_, 4 * channels)), 4 * channels);
    T outer = transformer(residual(convolved(s_.reals({8, 8, 4, latents}), channels, 3), channels));
    T x = convolved(ggml_pad(s_, outer, 1, 1, 0, 0), channels, 3, {.stride = 2, .padding = 0});
    x = residual(transformer(residual(x, 2 * channels), /*flash=*/true), 2 * channels);
    x = convolved(ggml_upscale(s_, x, 2, GGML_SCALE_MODE_NEAREST), 2 * channels, 3);
    x = residual(ggml_concat(s_, x, outer, 2), channels);
    return convolved(ggml_silu_inplace(s_, group_norm(x)), 4, 3);
  }

 private:
  struct Slide {
    int stride, padding;
  };

  T weight(const Shape& ne, std::int64_t fan_in) {
    const double bound = std::sqrt(3.0 / static_cast<double>(fan_in));
    return s_.reals(ne, f16, -bound, bound);
  }
  T bias(const Shape& ne) { return s_.reals(ne, f32, -0.2, 0.2); }
  T scale(const Shape& ne) { return s_.reals(ne, f32, 0.5, 1.5); }

  T linear(T x, std::int64_t outputs) {
    return ggml_add_inplace(s_, ggml_mul_mat(s_, weight({x->ne[0], outputs}, x->ne[0]), x),
                            bias({outputs}));
  }

  T convolved(T x, std::int64_t outputs, std::int64_t size, Slide slide = {1, 1}) {
    T kernel = weight({size, size, x->ne[2], outputs}, size * size * x->ne[2]);
    const int padding = size == 1 ? 0 : slide.padding;
    x = ggml_conv_2d(s_, kernel, x, slide.stride, slide.stride, padding, padding, 1, 1);
    return ggml_add_inplace(s_, x, ggml_reshape_4d(s_, bias({outputs}), 1, 1, outputs, 1));
  }

  T affine(T x, const Shape& ne) {
    return ggml_add_inplace(s_, ggml_mul_inplace(s_, x, scale(ne)), bias(ne));
  }
  T group_norm(T x) { return affine(ggml_group_norm(s_, x, 4, 1e-6F), {1, 1, x->ne[2]}); }
  T layer_norm(T x) { return affine(ggml_norm(s_, x, 1e-5F), {x->ne[0]}); }

  T residual(T x, std::int64_t outputs) {
    T y = convolved(ggml_silu_inplace(s_, group_norm(x)), outputs, 3);
    T shift = linear(ggml_silu(s_, time_), outputs);
    y = ggml_add(s_, y, ggml_reshape_4d(s_, shift, 1, 1, outputs, latents));
    y = convolved(ggml_silu_inplace(s_, group_norm(y)), outputs, 3);
    return ggml_add(s_, y, x->ne[2] == outputs ? x : convolved(x, outputs, 1));
  }

  /// Heads and examples share one dimension.
  T attention(T x, T context, bool flash) {
    const std::int64_t width = x->ne[0];
    const std::int64_t heads = width / head_width;
    const auto by_heads = [&](T source, bool transposed) {
      T y = ggml_reshape_4d(s_, linear(source, width), head_width, heads, source->ne[1], latents);
      y = ggml_cont(s_,
                    transposed ? ggml_permute(s_, y, 1, 2, 0, 3) : ggml_permute(s_, y, 0, 2, 1, 3));
      return ggml_reshape_3d(s_, y, y->ne[0], y->ne[1], heads * latents);
    };
    T q = by_heads(x, false);
    T k = by_heads(context, false);
    T v = by_heads(context, !flash);
    const float factor = 1 / std::sqrt(static_cast<float>(head_width));
    T y;
    if (flash) {
      y = ggml_flash_attn_ext(s_, q, ggml_cast(s_, k, f16), ggml_cast(s_, v, f16), nullptr, factor,
                              0, 0);
      ggml_ops::add_in_f32(*y);
      y = ggml_view_4d(s_, y, head_width, heads, x->ne[1], latents, y->nb[1], y->nb[2],
                       heads * y->nb[1], 0);
    } else {
      T shares = ggml_soft_max_inplace(s_, ggml_scale_inplace(s_, ggml_mul_mat(s_, k, q), factor));
      y = ggml_reshape_4d(s_, ggml_mul_mat(s_, v, shares), head_width, x->ne[1], heads, latents);
      y = ggml_permute(s_, y, 0, 2, 1, 3);
    }
    return linear(ggml_cont_3d(s_, y, width, x->ne[1], latents), width);
  }

  T geglu(T x) {
    T both = linear(x, 4 * x->ne[0]);
    const auto half = [&](int index) {
      return ggml_cont(s_, ggml_view_3d(s_, both, 2 * x->ne[0], x->ne[1], latents, both->nb[1],
                                        both->nb[2], index * both->nb[1] / 2));
    };
    return linear(ggml_mul(s_, half(0), ggml_gelu_inplace(s_, half(1))), x->ne[0]);
  }

  T transformer(T images, bool flash = false) {
    const std::int64_t* ne = images->ne;
    T x = ggml_cont(s_, ggml_permute(s_, convolved(group_norm(images), ne[2], 1), 1, 2, 0, 3));
    x = ggml_reshape_3d(s_, x, ne[2], ne[0] * ne[1], latents);
    T normed = layer_norm(x);
    x = ggml_add(s_, attention(normed, normed, flash), x);
    x = ggml_add(s_, attention(layer_norm(x), context_, flash), x);
    x = ggml_add(s_, geglu(layer_norm(x)), x);
    x = ggml_reshape(s_, ggml_cont(s_, ggml_permute(s_, x, 1, 0, 2, 3)), images);
    return ggml_add(s_, convolved(x, ne[2], 1), images);
  }

  Scene& s_;
  T context_;
  T time_ = nullptr;
};

TEST(UNet, ChecksWithNoWrongAndNoUncheckedNode) {
  const TemporaryFolder folder;
  Scene s;
  s.add(UNet(s).predict_noise());
  const inspect::Report report = inspect::check(s.capture(folder / "unet.einloom"), {});
  EXPECT_EQ(report.exit_status(), 0) << to_text(report);
  EXPECT_EQ(report.checked, ggml_graph_n_nodes(s.graph()));
}

TEST(UNet, LiftsToCompositesWithGgmlsValues) {
  Scene s;
  T noise = UNet(s).predict_noise();
  const Reference lifted({noise});
  EXPECT_EQ(lifted.count(ir::Op::convolution), 18);
  EXPECT_EQ(lifted.count(ir::Op::attention), 4);
  EXPECT_EQ(lifted.count(ir::Op::gather), 0);
  expect_as_in_ggml(s, noise, 5e-3);  // ggml multiplies in f16
}

}  // namespace
}  // namespace einloom::testing

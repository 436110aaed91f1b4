// Graphs that ggml cannot differentiate or gets wrong, and the layers that it spells in several
// nodes. Each has ggml's value and the gradients of finite differences, and trains on each device.
#include <einloom/ggml_model.h>
#include <einloom/trainer.h>

#include <cmath>

#include "lifted.h"
#include "support/ggml_versions.h"
#include "support/table_tests.h"

namespace einloom::testing {
namespace {

using ir::Op;
using T = ggml_tensor*;

struct Case {
  const char* name;
  T (*build)(Scene& s);
  /// A composite that the graph must become, with no matrix product beside it.
  std::optional<Op> becomes;
  /// For a graph in which ggml's kernels round to 16 bits or fewer.
  double share = 1e-5;
  /// A parameter's values are rounded on their way, so differences say nothing.
  bool is_stepped = false;
  /// Even its forward pass aborts there.
  bool aborts_in_ggml = false;
};

T p(Scene& s, Shape ne) { return parameter(s, std::move(ne)); }

T causal_mask(Scene& s, std::int64_t keys, std::int64_t rows, ggml_type type = f32) {
  std::vector<double> mask(keys * rows);
  for (int i = 0; i < mask.size(); ++i) mask[i] = i % keys > i / keys + 1 ? -INFINITY : 0;
  return s.listed({keys, rows}, type, mask);
}

/// Four query heads on two key heads, for a batch of two.
T attend(Scene& s, const std::function<T(T)>& weigh) {
  T keys = ggml_permute(s, p(s, {4, 2, 5, 2}), 0, 2, 1, 3);
  T scores = ggml_mul_mat(s, keys, ggml_permute(s, p(s, {4, 4, 3, 2}), 0, 2, 1, 3));
  return ggml_mul_mat(s, ggml_cont(s, ggml_permute(s, p(s, {6, 2, 5, 2}), 1, 2, 0, 3)),
                      weigh(scores));
}

T flash(Scene& s, ggml_type type) {
  const auto stored = [&] { return ggml_cast(s, p(s, {8, 5, 2, 2}), type); };
  return ggml_flash_attn_ext(s, p(s, {8, 3, 4, 2}), stored(), stored(), causal_mask(s, 5, 3, f16),
                             0.4F, 0, 0);
}

T patches(Scene& s, T kernel, T images) {
  return ggml_im2col(s, kernel, images, 1, 2, 1, 0, 2, 1, true, f32);
}

T add1(Scene& s) {
  T sum = ggml_add(s, p(s, {4, 3}), p(s, {1}));
  make_old_op(sum, "ADD1");
  return sum;
}

T chain(Scene& s) {
  T x = p(s, {4});
  T factor = s.reals({4}, f32, 0.999, 1.001);
  for (int i = 0; i < 800; ++i) x = ggml_mul(s, x, factor);
  return x;
}

template <ggml_type type>
T frozen(Scene& s) {
  return ggml_mul_mat(s, s.reals({32, 6}, type), ggml_mul_mat(s, p(s, {4, 32}), s.reals({4, 3})));
}

const Case cases[] = {
    {"norms in a row",
     [](Scene& s) {
       return ggml_rms_norm(s, ggml_mul(s, ggml_rms_norm(s, p(s, {8, 3}), 1e-5F), p(s, {8})), 0);
     },
     Op::rms_norm},
    {"flash attention", [](Scene& s) { return flash(s, f32); }, Op::attention},
    {"flash attention in f16", [](Scene& s) { return flash(s, f16); }, Op::attention, 5e-3, true},
    {"fused swiglu", [](Scene& s) { return ggml_swiglu(s, p(s, {8, 3})); }},
    {"direct convolution",
     [](Scene& s) {
       return ggml_conv_2d_direct(s, p(s, {3, 3, 2, 4}), p(s, {5, 4, 2, 2}), 1, 1, 1, 1, 1, 1);
     },
     Op::convolution},
    {"matrix times four dimensions",
     [](Scene& s) { return ggml_mul_mat(s, p(s, {4, 5}), p(s, {4, 3, 2, 2})); }},
    {"rows by a matrix of indices",
     [](Scene& s) {
       return ggml_get_rows(s, p(s, {4, 5, 2}), s.listed({3, 2}, i32, {4, 0, 4, 1}));
     }},
    {"broadcast difference", [](Scene& s) { return ggml_sub(s, p(s, {4, 3, 2}), p(s, {4})); }},
    {"broadcast quotient",
     [](Scene& s) { return ggml_div(s, p(s, {4, 3, 2}), ggml_exp(s, p(s, {1, 3}))); }},
    {"scalar added to rows", add1},
    {"rows less their means",
     [](Scene& s) {
       T x = p(s, {4, 3});
       return ggml_sub(s, x, ggml_mean(s, x));
     }},
    {"grouped product with a batch",
     [](Scene& s) { return ggml_mul_mat(s, p(s, {4, 5, 2, 2}), p(s, {4, 3, 4, 2})); }},
    {"in place",
     [](Scene& s) {
       T x = ggml_mul_inplace(s, ggml_add(s, p(s, {4, 3}), p(s, {4})), p(s, {4, 3}));
       return ggml_soft_max_inplace(s, ggml_clamp(s, ggml_silu_inplace(s, x), -0.1F, 0.3F));
     }},
    {"parameter clamped in place", [](Scene& s) { return ggml_clamp(s, p(s, {9}), -0.5F, 0.5F); }},
    {"transposes after scale softmax and copy",
     [](Scene& s) {
       T x = ggml_cont(s, ggml_transpose(s, ggml_scale(s, p(s, {4, 3}), 2)));
       x = ggml_cont(s, ggml_transpose(s, ggml_soft_max(s, x)));
       return ggml_cont(s, ggml_transpose(s, x));
     }},
    {"frozen f16 weight", frozen<f16>, {}, 2e-3},
    {"frozen bf16 weight", frozen<GGML_TYPE_BF16>, {}, 1e-2},
    {"frozen quantized weight", frozen<GGML_TYPE_Q8_0>, {}, 2e-2},
    {"800 products", chain},
    {"labels that do not sum to one",
     [](Scene& s) { return ggml_cross_entropy_loss(s, p(s, {5, 3}), s.positives({5, 3})); },
     Op::log_softmax},

    {"convolution",
     [](Scene& s) {
       return exact_conv_2d(s, p(s, {3, 2, 2, 4}), p(s, {7, 6, 2, 2}), 2, 1, 1, 2, 1, 2);
     },
     Op::convolution},
    {"convolution with a frozen f16 kernel",
     [](Scene& s) {
       return ggml_conv_2d(s, s.reals({3, 3, 2, 4}, f16), p(s, {5, 4, 2, 2}), 1, 1, 1, 1, 1, 1);
     },
     Op::convolution, 1e-5, true},
    {"convolution of lines",
     [](Scene& s) { return ggml_conv_1d(s, s.reals({3, 2, 4}, f16), p(s, {9, 2, 2}), 2, 1, 1); },
     Op::convolution, 1e-5, true},
    {.name = "convolution of lines with an f32 kernel",
     .build =
         [](Scene& s) { return ggml_conv_1d(s, p(s, {3, 2, 4}), s.reals({9, 2, 2}), 2, 1, 1); },
     .becomes = Op::convolution,
     .aborts_in_ggml = true},
    {"depthwise convolution",
     [](Scene& s) {
       return ggml_conv_2d_dw(s, s.reals({3, 2, 1, 3}, f16), p(s, {5, 4, 3, 2}), 1, 2, 1, 1, 1, 1);
     },
     Op::convolution, 1e-5, true},
    {"depthwise convolution of lines",
     [](Scene& s) { return ggml_conv_1d_dw(s, s.reals({3, 1, 4}, f16), p(s, {9, 4}), 1, 1, 1); },
     Op::convolution, 1e-5, true},
    {"kernels times patches",
     [](Scene& s) {
       T kernel = p(s, {3, 2, 2, 4});
       return ggml_mul_mat(s, ggml_reshape_2d(s, kernel, 12, 4),
                           patches(s, kernel, p(s, {7, 6, 2, 2})));
     },
     Op::convolution},
    {"patches that change before the product",
     [](Scene& s) {
       T columns = patches(s, s.reals({3, 2, 2, 4}), p(s, {7, 6, 2, 2}));
       return ggml_mul_mat(s, p(s, {12, 4}), ggml_tanh_inplace(s, columns));
     }},
    {"pooling",
     [](Scene& s) { return ggml_pool_2d(s, p(s, {7, 6, 2}), GGML_OP_POOL_MAX, 3, 2, 2, 1, 1, 0); },
     Op::max_pool},
    {"rope",
     [](Scene& s) { return ggml_rope(s, p(s, {8, 2, 3}), s.listed({3}, i32, {0, 5, 2}), 6, 0); },
     Op::rope},

    {"attention with a mask",
     [](Scene& s) {
       return attend(s,
                     [&](T x) { return ggml_soft_max_ext(s, x, causal_mask(s, 5, 4), 0.5F, 4); });
     },
     Op::attention},
    {"causal attention in place",
     [](Scene& s) {
       return attend(s, [&](T x) {
         x = diag_mask_inf(s, ggml_scale_inplace(s, x, 0.5F), 1, true);
         return ggml_soft_max_inplace(s, x);
       });
     },
     Op::attention},
    {"attention with a trained bias",
     [](Scene& s) {
       return attend(s, [&](T x) {
         return ggml_soft_max(s, ggml_scale(s, ggml_add(s, x, p(s, {5, 3, 2})), 0.5F));
       });
     },
     Op::attention},
    {"attention with capped scores",
     [](Scene& s) { return attend(s, [&](T x) { return ggml_soft_max(s, ggml_tanh(s, x)); }); }},
    {"attention whose scores change in part",
     [](Scene& s) {
       return attend(s, [&](T x) {
         s.add(ggml_neg_inplace(s, ggml_view_1d(s, x, 7, 8)));
         return ggml_soft_max(s, x);
       });
     }},
};

void expect_lifted_rightly(const Case& each) {
  Scene s;
  T result = each.build(s);
  const Reference lifted({result}, s.graph());
  EXPECT_TRUE(each.is_stepped || lifted.has_right_gradients());
  if (each.becomes) {
    EXPECT_GT(lifted.count(*each.becomes), 0);
    EXPECT_EQ(lifted.count(Op::matmul) + lifted.count(Op::gather), 0);
  }
  if (!each.aborts_in_ggml) expect_as_in_ggml(s, result, each.share);
}

// With a rate of 1, a step lowers each parameter by its gradient.
void expect_trained(const Case& each, const std::string& device) {
  Scene s;
  T result = each.build(s);
  const Reference lifted({result}, s.graph());
  std::vector<Values> expected = lifted.gradients();
  for (std::size_t leaf = 0; leaf < expected.size(); ++leaf) {
    const Values before = values_of(lifted.leaves()[leaf].tensor);
    for (std::size_t i = 0; i < expected[leaf].size(); ++i) {
      expected[leaf][i] = before[i] - expected[leaf][i];
    }
  }
  const ggml::Model model(result, Device::open(device), {.graph = s.graph()});
  const auto loss = [&](Trace& t) { return weighted_sum(t, model(t, {})); };
  Trainer(loss, model.weights(), SGD{.rate = 1}).step();
  model.copy_to_ggml();
  for (std::size_t leaf = 0; leaf < expected.size(); ++leaf) {
    if (expected[leaf].empty()) continue;
    EXPECT_TRUE(is_near(values_of(lifted.leaves()[leaf].tensor), expected[leaf], each.share));
  }
}

const bool cases_added = [] {
  for (const Case& each : cases) {
    add_test("LiftedGraph", each.name, [&each] { expect_lifted_rightly(each); });
    add_device_tests("TrainedGraph", each.name,
                     [&each](const std::string& device) { expect_trained(each, device); });
  }
  return true;
}();

TEST(DiagonalMask, MakesAttentionCausalWithNoBias) {
  Scene s;
  if (!make_old_op(s.reals({1}), "DIAG_MASK_INF")) GTEST_SKIP() << "this ggml has dropped the op";
  const Reference lifted(
      {attend(s, [&](T x) { return ggml_soft_max(s, diag_mask_inf(s, x, 2)); })});
  EXPECT_EQ(lifted.count(Op::attention), 1);
  EXPECT_EQ(lifted.count(Op::scalar), 0);
}

}  // namespace
}  // namespace einloom::testing

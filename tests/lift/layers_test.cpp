// The layers of language models become composites, whatever their length.
#include "lift/layers.h"

#include <cmath>

#include "lifted.h"
#include "support/ggml_versions.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

TEST(LiftedLayers, RecurrencesAreOneNodeAndLeaveTheirLastStateUnpacked) {
  constexpr std::int64_t tokens = 50;
  Scene s;
  const auto heads = [&](std::int64_t width) {
    return s.reals({width, 2, tokens, 1}, f32, 0, 0.4);
  };
  const auto state = [&] { return s.reals({32, 1}); };
  for (ggml_tensor* packed :
       {gated_delta_net(s, heads(4), heads(4), heads(4), heads(1), heads(1),
                        s.reals(delta_net_state(4, 2, 1, 1)), 1),
        ssm_scan(s, s.reals({4, 4, 2, 1}), heads(4), s.reals({2, tokens, 1}), s.reals({4, 2}),
                 heads(4), heads(4), s.listed({1}, i32, {0})),
        ggml_gated_linear_attn(s, heads(4), heads(4), heads(4), heads(4), state(), 1),
        ggml_rwkv_wkv7(s, heads(4), heads(4), heads(4), heads(4), heads(4), heads(4), state())}) {
    const Reference lifted({ggml_neg(s, ggml_view_2d(s, packed, 8, tokens, 8 * sizeof(float), 0))});
    EXPECT_EQ(lifted.count(ir::Op::recurrence), 1) << ggml_op_desc(packed);
    EXPECT_EQ(lifted.count(ir::Op::concat), 0) << ggml_op_desc(packed);
  }
}

// RWKV 6 reads the state before each token, so its first output must be cleared too.
TEST(LiftedLayers, APackedExampleGivesWhatItGivesAlone) {
  const auto both = [](Trace& t, Tensor x, Tensor bonus, Tensor state) {
    const auto outputs = [&](const Tensor& rows, const Tensor& first, const Tensor& starts) {
      const std::int64_t tokens = rows.size(1);
      const lift::Node node = {.op = "RWKV_WKV6", .type = {DType::f32, {1, 1, tokens + 4, 8}}};
      const std::vector sources = {rows, sin(rows), cos(rows), bonus, sigmoid(rows), first};
      const Tensor packed = lift::lift_recurrent(Builder::of(x), node, sources, starts);
      return slice(packed, 2, {tokens - 3, tokens});
    };
    return Outputs{outputs(x, state, reshape(t.arange(7) == 4, {1, 7})),
                   outputs(slice(x, 1, {4, 7}), 0 * state, {})};
  };
  const std::vector<Array> results = Program(both, Device::open("reference"))(
      reals({1, 7, 2, 4}).draw(1), reals({1, 1, 2, 4}).draw(2), reals({1, 1, 1, 32}).draw(3));
  EXPECT_TRUE(is_near(results[0].values(), results[1].values(), 1e-6));
}

TEST(LiftedLayers, ExpertsAreOneProduct) {
  Scene s;
  ggml_tensor* ids = s.listed({2, 5}, i32, {0, 2, 1, 0});
  const Reference lifted({ggml_mul_mat_id(s, s.reals({4, 6, 3}), s.reals({4, 1, 5}), ids)});
  EXPECT_EQ(lifted.count(ir::Op::expert_matmul), 1);
  EXPECT_EQ(lifted.count(ir::Op::matmul) + lifted.count(ir::Op::gather), 0);
}

TEST(LiftedLayers, AttentionStaysFusedWithACapSinksAndSlopes) {
  Scene s;
  ggml_tensor* mask = s.listed({5, 3}, f16, {0, -1, -INFINITY, -2});
  ggml_tensor* result =
      ggml_flash_attn_ext(s, parameter(s, {8, 3, 6, 1}), parameter(s, {8, 5, 2, 1}),
                          parameter(s, {4, 5, 2, 1}), mask, 0.7F, 8, 1.5F);
  ggml_flash_attn_ext_add_sinks(result, parameter(s, {6}));
  const Reference lifted({result});
  EXPECT_EQ(lifted.count(ir::Op::attention), 1);
  EXPECT_EQ(lifted.count(ir::Op::matmul), 0);
  EXPECT_TRUE(lifted.has_right_gradients());
  expect_as_in_ggml(s, result);
}

}  // namespace
}  // namespace einloom::testing

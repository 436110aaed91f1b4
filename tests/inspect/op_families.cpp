#include <cmath>

#include "ggml_ops/linked.h"
#include "scene.h"
#include "support/ggml_versions.h"

namespace einloom::testing {
namespace {

constexpr ggml_type bf16 = GGML_TYPE_BF16;
constexpr ggml_type q8_0 = GGML_TYPE_Q8_0;

ggml_tensor* parameter(ggml_tensor* tensor) {
  ggml_set_param(tensor);
  return tensor;
}

/// Hides from each of `rows` queries the keys past its own, of which the last has the last.
ggml_tensor* causal_mask(Scene& s, std::int64_t keys, std::int64_t rows, ggml_type type) {
  std::vector<double> mask;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t key = 0; key < keys; ++key) {
      const auto behind = static_cast<double>(keys - rows + row - key);
      mask.push_back(behind < 0 ? -INFINITY : -behind / 8);
    }
  }
  return s.listed({keys, rows}, type, mask);
}

void arithmetic(Scene& s) {
  ggml_tensor* x = s.reals({12, 6, 2, 2});
  ggml_tensor* positive = s.positives({12, 3, 1, 2});
  for (const auto op : {ggml_add, ggml_sub, ggml_mul, ggml_div}) s.add(op(s, x, positive));
  for (const auto op : {ggml_sqr, ggml_sqrt, ggml_log, ggml_sin, ggml_cos}) s.add(op(s, positive));
  s.add({ggml_add(s, s.reals({8, 3}, f16), s.reals({8}, f16)),
         ggml_add(s, s.reals({64, 3}, q8_0), s.reals({64, 3})),
         ggml_add_inplace(s, s.reals({8, 3}), s.reals({8})),
         ggml_mul(s, s.reals({300, 250}), s.reals({300})),
         ggml_add_id(s, s.reals({8, 2, 3}), s.reals({8, 4}), s.listed({2, 3}, i32, {3, 0, 1, 2})),
         ggml_scale_bias(s, x, 1.0F / 3, -0.5F), ggml_clamp(s, s.reals({9, 2}), -0.5F, 1),
         ggml_leaky_relu(s, x, 0.1F, false), ggml_xielu(s, x, 0.8F, 0.8F, 0.5F, -1e-6F),
         ggml_arange(s, -1, 4, 0.3F),
         ggml_acc(s, s.reals({8, 5}), s.reals({3, 2}), 64, 160, 160, 36),
         ggml_acc_inplace(s, s.reals({8, 5}), s.reals({3, 2}), 32, 160, 160, 8)});
  ggml_tensor* one_added = ggml_add(s, x, s.reals({1}));
  make_old_op(one_added, "ADD1");
  s.add(one_added);
}

void activations(Scene& s) {
  ggml_tensor* x = s.reals({40, 3}, f32, -6, 6);
  for (int op = 0; op < GGML_UNARY_OP_COUNT; ++op) {
    if (op != GGML_UNARY_OP_XIELU) s.add(ggml_unary(s, x, static_cast<ggml_unary_op>(op)));
  }
  for (int number = 0; number < GGML_GLU_OP_COUNT; ++number) {
    const auto op = static_cast<ggml_glu_op>(number);
    if (std::string_view(ggml_glu_op_name(op)).starts_with("SWIGLU_")) continue;  // has a limit
    s.add({ggml_glu(s, x, op, number % 2 == 0), ggml_glu_split(s, x, s.reals({40, 3}), op)});
  }
  s.add({ggml_swiglu_oai(s, x, s.reals({40, 3}, f32, -6, 6), 1.702F, 4),
         ggml_swiglu_swapped(s, s.reals({5, 3})), ggml_gelu(s, s.reals({40}, f16)),
         ggml_silu(s, s.reals({40}, f16))});
}

void movement(Scene& s) {
  ggml_tensor* x = s.reals({6, 4, 3, 2});
  ggml_tensor* square = s.reals({5, 5, 2});
  ggml_tensor* cache = s.reals({16, 8}, f16);
  ggml_tensor* blocks = s.reals({64, 4}, q8_0);
  s.add({ggml_cont(s, ggml_permute(s, x, 2, 0, 3, 1)),
         ggml_cont(s, ggml_transpose(s, x)),
         ggml_cont_2d(s, ggml_permute(s, x, 1, 0, 2, 3), 8, 18),
         ggml_dup(s, x),
         ggml_cast(s, x, f16),
         ggml_cast(s, x, bf16),
         ggml_cast(s, x, i32),
         ggml_cast(s, s.listed({4}, i32, {-3, 16777217}), f32),
         ggml_cast(s, s.reals({64, 2}), q8_0),
         ggml_cast(s, blocks, f32),
         ggml_cpy(s, s.reals({4, 3}), ggml_view_2d(s, cache, 4, 3, cache->nb[1], 40)),
         ggml_cont(s, ggml_view_2d(s, blocks, 32, 3, blocks->nb[1], blocks->nb[0])),
         ggml_repeat_4d(s, x, 12, 4, 6, 2),
         ggml_concat(s, x, s.reals({6, 1, 3, 2}), 1),
         ggml_concat(s, x, x, 3),
         ggml_set(s, s.reals({8, 5}), s.reals({3, 2}), 64, 160, 160, 36),
         ggml_set_1d_inplace(s, s.reals({8, 5}), s.reals({7}), 12),
         ggml_diag(s, s.reals({4, 1, 2})),
         diag_mask_inf(s, square, 1),
         ggml_fill(s, x, 0.3F),
         ggml_pad_ext(s, x, 1, 2, 0, 1, 2, 0, 1, 0),
         ggml_pad_ext_circular(s, x, 1, 2, 3, 0, 0, 1, 0, 0),
         ggml_pad_reflect_1d(s, x, 2, 3),
         ggml_roll(s, x, 2, -1, 1, 0),
         ggml_get_rows(s, s.reals({8, 5, 2}, f16), s.listed({3, 2}, i32, {4, 0, 4, 1})),
         ggml_get_rows(s, s.listed({2, 3}, i32, {5, 6, 7}), s.listed({2}, i32, {2, 0}))});
  make_old_op(s.add(ggml_dup(s, square)), "DIAG_MASK_ZERO");
  for (int kind = 0; kind < 4; ++kind) s.add(ggml_tri(s, square, static_cast<ggml_tri_type>(kind)));
  for (const ggml_type type : {f32, f16, q8_0, GGML_TYPE_Q4_0}) {
    s.add(ggml_set_rows(s, s.reals({32, 7, 2}, type), s.reals({32, 3, 2}),
                        s.listed({3}, type == f32 ? i32 : GGML_TYPE_I64, {5, 0, 2})));
  }
}

void rows(Scene& s) {
  ggml_tensor* x = s.reals({37, 3, 5, 2}, f32, -1, 3);
  ggml_tensor* tied = s.listed({7, 3}, f32, {1, 3, 3, 0, -2, 3, 1, 1});
  ggml_tensor* with_sinks = ggml_soft_max_ext(s, x, causal_mask(s, 37, 4, f16), 0.5F, 8);
  ggml_soft_max_add_sinks(with_sinks, s.reals({5}));
  s.add({ggml_sum(s, x), ggml_sum_rows(s, x), ggml_mean(s, x), ggml_cumsum(s, x),
         ggml_count_equal(s, s.listed({9}, i32, {1, 2}), s.listed({9}, i32, {1, 2, 2})),
         ggml_argmax(s, s.reals({9, 4})), ggml_argsort(s, x, GGML_SORT_ORDER_ASC),
         ggml_argsort(s, tied, GGML_SORT_ORDER_DESC), ggml_top_k(s, x, 4), ggml_norm(s, x, 1e-5F),
         ggml_rms_norm(s, x, 0.1F), ggml_l2_norm(s, x, 1e-6F), ggml_group_norm(s, x, 5, 1e-6F),
         ggml_group_norm(s, x, 2, 1e-6F), ggml_soft_max(s, x), with_sinks,
         ggml_soft_max_ext(s, s.reals({300, 120, 2}), causal_mask(s, 300, 120, f32), 2, 0)});
}

void products(Scene& s) {
  ggml_tensor* precise = ggml_mul_mat(s, s.reals({64, 9}, f16), s.reals({64, 12}));
  ggml_ops::add_in_f32(*precise);
  ggml_tensor* choices = s.listed({2, 5}, i32, {3, 0, 1, 2, 0, 1});
  s.add({ggml_mul_mat(s, s.reals({33, 5, 2, 2}), s.reals({33, 3, 4, 4})), precise,
         ggml_mul_mat(s, s.reals({64, 9}, bf16), s.reals({64, 2})),
         ggml_mul_mat(s, s.reals({512, 140, 1, 2}, f16), s.reals({512, 2, 2, 2})),
         ggml_mul_mat(s, s.reals({512, 3}), s.reals({512, 140})),
         ggml_mul_mat(s, ggml_permute(s, s.reals({16, 2, 7}), 0, 2, 1, 3), s.reals({16, 3, 2})),
         ggml_mul_mat_id(s, s.reals({32, 8, 4}, q8_0), s.reals({32, 1, 5}), choices),
         ggml_mul_mat_id(s, s.reals({32, 8, 4}, f16), s.reals({32, 2, 5}), choices),
         ggml_out_prod(s, s.reals({6, 9, 2}), s.reals({4, 9, 4})),
         ggml_out_prod(s, s.reals({32, 9}, q8_0), ggml_transpose(s, s.reals({9, 4})))});
}

void quantized_types(Scene& s) {
  for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
    const auto type = static_cast<ggml_type>(number);
    if (!ggml_is_quantized(type) || ggml_get_type_traits(type)->to_float == nullptr) continue;
    // Quantizing to the "iq" types begins with seconds of building tables.
    const bool slow = ggml_type_name(type)[0] == 'i';
    ggml_tensor* weights = slow ? s.arbitrary_blocks({256, 8}, type) : s.reals({256, 8}, type);
    s.add({ggml_mul_mat(s, weights, s.reals({256, 2})),
           ggml_get_rows(s, weights, s.listed({2}, i32, {7, 1}))});
  }
}

void attention(Scene& s) {
  const auto attend = [&](ggml_type type, std::int64_t queries, ggml_tensor* mask, float bias,
                          float cap) {
    return ggml_flash_attn_ext(s, ggml_permute(s, s.reals({64, 6, queries}), 0, 2, 1, 3),
                               s.reals({64, 48, 2}, type), s.reals({64, 48, 2}, type), mask, 0.125F,
                               bias, cap);
  };
  ggml_tensor* with_sinks = attend(f16, 3, causal_mask(s, 48, 3, f16), 8, 3);
  ggml_flash_attn_ext_add_sinks(with_sinks, s.reals({6}));
  ggml_tensor* half_blind = s.listed({48, 2}, f16, {0});
  for (int key = 0; key < 48; ++key) {
    static_cast<ggml_fp16_t*>(half_blind->data)[key] = ggml_fp32_to_fp16(-INFINITY);
  }
  s.add({attend(f16, 1, nullptr, 0, 0), attend(q8_0, 5, causal_mask(s, 48, 5, f16), 0, 0),
         with_sinks, attend(f16, 2, half_blind, 0, 0)});
}

void positions(Scene& s) {
  ggml_tensor* x = s.reals({32, 2, 3, 2});
  ggml_tensor* at = s.listed({3}, i32, {0, 7, 640});
  for (const int mode : {GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX}) {
    s.add({ggml_rope(s, x, at, 32, mode), ggml_rope(s, s.reals({32, 2, 3}, f16), at, 16, mode),
           ggml_rope_ext(s, x, at, s.positives({12}), 24, mode, 512, 1e4F, 0.25F, 1, 1.1F, 32, 1),
           ggml_rope_ext_back(s, x, at, nullptr, 32, mode, 0, 5e5F, 0.5F, 0, 1, 0, 0)});
  }
  const auto rotate = [&](int mode, int dimensions, std::array<int, 4> sections) {
    s.add(ggml_rope_multi(s, s.reals({32, 2, 3}), s.listed({12}, i32, {1, 5, 9, 30, 2}), nullptr,
                          dimensions, sections.data(), mode, 0, 1e4F, 1, 0, 1, 0, 0));
  };
  rotate(GGML_ROPE_TYPE_MROPE, 24, {4, 3, 3, 2});
  rotate(GGML_ROPE_TYPE_IMROPE, 24, {4, 3, 3, 2});
  rotate(GGML_ROPE_TYPE_VISION, 16, {10, 6, 3, 2});
  rotate(GGML_ROPE_TYPE_VISION, 16, {4, 3, 0, 0});
  s.add({ggml_timestep_embedding(s, s.listed({2}, f32, {3, 999}), 64, 10000),
         ggml_timestep_embedding(s, s.positives({2}), 7, 100)});
}

void images(Scene& s) {
  ggml_tensor* x = s.reals({9, 7, 3, 2});
  s.add({ggml_conv_2d(s, s.reals({3, 2, 3, 4}, f16), x, 2, 1, 1, 2, 1, 2),
         ggml_conv_1d(s, s.reals({3, 4, 2}, f16), s.reals({11, 4}), 2, 1, 2),
         ggml_im2col(s, s.reals({3, 3, 12, 1}), s.reals({28, 28, 12}), 1, 1, 1, 1, 1, 1, true, f32),
         ggml_conv_2d_direct(s, s.reals({3, 2, 3, 4}), x, 2, 1, 1, 2, 1, 2),
         ggml_conv_2d_dw_direct(s, s.reals({3, 2, 1, 3}), x, 2, 1, 1, 0, 1, 2),
         // The only window down the image reaches past the padding.
         ggml_conv_2d_direct(s, s.reals({3, 4, 3, 4}), x, 2, 5, 0, 1, 1, 3),
         ggml_conv_2d_dw_direct(s, s.reals({3, 4, 1, 3}), x, 2, 5, 0, 1, 1, 3),
         ggml_conv_transpose_1d(s, s.reals({3, 2, 4}), s.reals({6, 4}), 2, 0, 1),
         ggml_conv_transpose_2d_p0(s, s.reals({3, 2, 2, 3}, f16), s.reals({5, 4, 3}), 2),
         ggml_upscale(s, x, 2, GGML_SCALE_MODE_NEAREST),
         ggml_interpolate(s, x, 13, 5, 6, 2, GGML_SCALE_MODE_NEAREST)});
  for (const ggml_op_pool op : {GGML_OP_POOL_MAX, GGML_OP_POOL_AVG}) {
    s.add({ggml_pool_1d(s, x, op, 3, 2, 1), ggml_pool_2d(s, x, op, 3, 2, 2, 1, 1, 0)});
  }
  constexpr std::uint32_t bilinear = GGML_SCALE_MODE_BILINEAR;
  for (const std::uint32_t mode : {bilinear, bilinear | GGML_SCALE_FLAG_ALIGN_CORNERS,
                                   bilinear | GGML_SCALE_FLAG_ANTIALIAS, bilinear + 1}) {
    s.add(ggml_interpolate(s, x, 14, 4, 3, 2, mode));
  }
}

void vision(Scene& s) {
  ggml_tensor* kernel = s.reals({3, 2, 2, 6});
  ggml_tensor* volume = s.reals({7, 5, 4, 4});
  s.add({ggml_im2col_3d(s, kernel, volume, 2, 2, 1, 1, 1, 0, 2, 1, 2, 1, f32),
         ggml_conv_3d_direct(s, kernel, volume, 2, 1, 1, 1, 0, 2, 1, 2, 1, 2, 2, 3),
         ggml_conv_3d_direct(s, kernel, volume, 4, 1, 1, 0, 0, 0, 4, 1, 1, 2, 2, 3),
         ggml_win_part(s, s.reals({3, 5, 7}), 3),
         ggml_win_unpart(s, s.reals({2, 3, 3, 6}), 5, 7, 3),
         ggml_get_rel_pos(s, s.reals({4, 5}, f16), 3, 3),
         ggml_add_rel_pos(s, s.reals({9, 8, 2}), s.reals({3, 4, 2, 2}), s.reals({3, 4, 2, 2}))});
}

void recurrent(Scene& s) {
  const auto negatives = [&](Shape ne) { return s.reals(std::move(ne), f32, -1, -0.01); };
  const auto shares = [&](Shape ne) { return s.reals(std::move(ne), f32, 0.05, 0.95); };
  const auto small = [&](Shape ne) { return s.reals(std::move(ne), f32, -0.5, 0.5); };
  for (const std::int64_t rates : {1, 8}) {  // Mamba 2 and 1; a gate for each head and each key
    s.add(ssm_scan(s, s.reals({8, 3, 4, 3}), s.reals({3, 4, 5, 2}), s.reals({4, 5, 2}),
                   negatives({rates, 4}), s.reals({8, 2, 5, 2}), s.reals({8, 2, 5, 2}),
                   s.listed({2}, i32, {2, 0})));
    const std::int64_t slots = rates == 1 ? 1 : 5;
    s.add(gated_delta_net(s, small({8, 2, 5, 1}), small({8, 2, 5, 2}), s.reals({8, 4, 5, 2}),
                          negatives({rates, 4, 5, 2}), shares({1, 4, 5, 2}),
                          s.reals(delta_net_state(8, 4, 2, slots)), slots));
  }
  const Shape heads = {64, 2, 6};  // the CPU's vector kernels take only wide heads
  const Shape state = {64 * 64 * 2, 2};
  s.add({ggml_ssm_conv(s, s.reals({7, 5, 2}), s.reals({3, 5})),
         ggml_rwkv_wkv6(s, small(heads), small(heads), small(heads), small({64, 2}), shares(heads),
                        small(state)),
         ggml_rwkv_wkv7(s, small(heads), shares(heads), small(heads), small(heads), small(heads),
                        small(heads), small(state)),
         ggml_gated_linear_attn(s, small(heads), small(heads), small(heads), shares(heads),
                                small(state), 0.5F),
         ggml_solve_tri(s, s.reals({5, 5, 2, 2}, f32, 1, 2), s.reals({3, 5, 2, 2}), true, true,
                        false)});
}

void training(Scene& s) {
  const Shape shape = {10, 6, 2};
  ggml_tensor* x = s.reals(shape);
  ggml_tensor* gradient = s.reals(shape);
  ggml_tensor* labels = ggml_soft_max(s, s.reals(shape));
  Shape image = {7, 6, 2, 2};
  Shape line = {7, 2, 2, 1};
  s.add(
      {ggml_silu_back(s, gradient, x), ggml_rms_norm_back(s, gradient, x, 0.01F),
       ggml_soft_max_ext_back(s, gradient, labels, 0.5F, 0),
       ggml_repeat_back(s, gradient, s.reals({5, 1, 2})),
       ggml_get_rows_back(s, s.reals({6, 4}), s.listed({4}, i32, {2, 0, 2}), s.reals({6, 3})),
       ggml_get_rows_back(s, s.reals({6, 4}), s.listed({2}, i32, {2, 0}), s.reals({6, 3})),
       ggml_im2col_back(s, s.reals({12, 4, 4, 2}), s.reals({3, 2, 2, 1}), image.data(), 2, 1, 1, 0,
                        1, 2, true),
       ggml_im2col_back(s, s.reals({6, 4, 2}), s.reals({3, 2, 1}), line.data(), 2, 0, 1, 0, 1, 0,
                        false),
       ggml_cross_entropy_loss(s, x, labels),
       ggml_cross_entropy_loss_back(s, s.positives({1}), x, labels),
       ggml_opt_step_adamw(s, parameter(s.reals(shape)), gradient, s.reals(shape),
                           s.positives(shape),
                           s.listed({7}, f32, {0.1, 0.9, 0.99, 1e-8, 0.2, 3, 20})),
       ggml_opt_step_sgd(s, parameter(s.reals(shape)), gradient, s.listed({2}, f32, {0.1, 0.2}))});
  for (const ggml_op_pool op : {GGML_OP_POOL_MAX, GGML_OP_POOL_AVG}) {
    s.add(ggml_pool_2d_back(s, s.reals({4, 5, 2, 2}), s.reals(image), op, 3, 2, 2, 1, 1, 0));
  }
}

template <class Context>
constexpr bool has_newest_ops = requires(Context c) { ggml_sigmoid_back(c, nullptr, nullptr); };

/// What ggml has added from 0.13 to 1.0. A template, since older headers declare none of it.
template <class Context>
void newest(Scene& s) {
  if constexpr (has_newest_ops<Context>) {
    const Context c = s;
    ggml_tensor* streams = s.reals({6, 4, 3});
    ggml_tensor* mixing =
        ggml_dsv4_hc_comb(c, s.reals({24, 3}), s.reals({3}), s.reals({24}), 1e-3F, 4);
    s.add({ggml_dsv4_hc_pre(c, streams, s.reals({4, 3})),
           ggml_dsv4_hc_pre_gated(c, streams, s.reals({6, 4, 3}), 0.25F),
           ggml_dsv4_hc_post(c, s.reals({6, 3}), streams, s.reals({4, 3}), mixing),
           ggml_dsv4_hc_post(c, s.reals({6, 3}), streams, s.reals({4, 3}), nullptr),
           ggml_col2im_1d(c, s.reals({12, 5}), 2, 3, 1),
           ggml_swiglu_clamp(c, s.reals({9, 2}), s.reals({9, 2}), 1.5F),
           ggml_sigmoid_back(c, s.reals({9, 2}), s.reals({9, 2})),
           ggml_lightning_indexer(c, s.reals({16, 3, 4, 2}), s.reals({16, 1, 5, 2}),
                                  s.reals({3, 4, 1, 2}), causal_mask(s, 5, 4, f16)),
           ggml_top_k_mask(c, s.reals({9, 2}), s.listed({3, 2}, i32, {2, -1, 0, 1, 30, 3}), nullptr,
                           nullptr, nullptr)});
  }
}

constexpr OpFamily families[] = {
    {"arithmetic", arithmetic},
    {"activations", activations},
    {"movement", movement},
    {"rows", rows},
    {"products", products},
    {"quantized types", quantized_types},
    {"attention", attention},
    {"positions", positions},
    {"images", images},
    {"training", training},
    {"vision", vision},
    {"recurrent", recurrent},
    {"newest", newest<ggml_context*>},
};

}  // namespace

std::span<const OpFamily> op_families() {
  return std::span(families).first(std::size(families) - (has_newest_ops<ggml_context*> ? 0 : 1));
}

}  // namespace einloom::testing

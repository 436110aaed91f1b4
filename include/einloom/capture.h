// Recording from inside a ggml program, whether its ggml is shared or static.
//
// Include this header in each file that builds or computes graphs, and link libeinloom-capture.a.
// It needs C++11. docs/recording.md has an example.
#pragma once

#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>

#include <string>

#ifndef EINLOOM_COMMAND
/// The path of `einloom`. The CMake package defines it.
#define EINLOOM_COMMAND nullptr
#endif

#pragma GCC visibility push(default)
namespace einloom {
namespace capture {

/// Records the next compute of `graph` to a capture at `path`, which is complete when that compute
/// returns. If it cannot be written, the graph runs as usual and standard error has the reason.
/// A scheduler's eval callback is served as usual, wherever it was set.
/// The file is written by the `einloom` program at `command`. Where there is none, it is that of
/// the build tree that the archive lies in, or else the one on PATH.
void next_compute(const ggml_cgraph* graph, const std::string& path,
                  const char* command = EINLOOM_COMMAND);

/// Puts the tensors that this thread makes while it lives in a named group. Groups nest.
class Group {
 public:
  /// Opens the group, inside any that is open.
  explicit Group(const std::string& name);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();
};

/// What the macros below expand to. Each function calls the ggml function that it is given.
namespace detail {

struct Site {
  const char* file;
  int line;
  const char* function;
};

void note(const Site& site, ggml_context* context, size_t used_before, const ggml_tensor* result);

template <class... Parameters>
struct Constructor {
  ggml_tensor* operator()(ggml_context* context, Parameters... parameters) const {
    const size_t used_before = ggml_used_mem(context);
    ggml_tensor* result = real(context, parameters...);
    note(site, context, used_before, result);
    return result;
  }

  ggml_tensor* (*real)(ggml_context*, Parameters...);
  Site site;
};

template <class... Parameters>
Constructor<Parameters...> at(ggml_tensor* (*real)(ggml_context*, Parameters...), Site site) {
  return {real, site};
}

void expand_backward(decltype(ggml_build_backward_expand) real, const Site& site,
                     ggml_context* context, ggml_cgraph* graph, ggml_tensor** accumulators);

ggml_context* init(decltype(ggml_init) real, ggml_init_params parameters);
void reset(decltype(ggml_reset) real, ggml_context* context);

ggml_status compute(decltype(ggml_backend_graph_compute) real, const char* entry,
                    ggml_backend_t backend, ggml_cgraph* graph);
ggml_status compute(decltype(ggml_backend_sched_graph_compute) real, const char* entry,
                    ggml_backend_sched_t scheduler, ggml_cgraph* graph);
ggml_status compute(decltype(ggml_backend_graph_plan_compute) real, const char* entry,
                    ggml_backend_t backend, ggml_backend_graph_plan_t plan);
ggml_status compute(decltype(ggml_graph_compute) real, const char* entry, ggml_cgraph* graph,
                    ggml_cplan* plan);
ggml_status compute(decltype(ggml_graph_compute_with_ctx) real, const char* entry,
                    ggml_context* context, ggml_cgraph* graph, int threads);

ggml_backend_graph_plan_t create_plan(decltype(ggml_backend_graph_plan_create) real,
                                      ggml_backend_t backend, ggml_cgraph* graph);
void free_plan(decltype(ggml_backend_graph_plan_free) real, ggml_backend_t backend,
               ggml_backend_graph_plan_t plan);

void set(decltype(ggml_backend_tensor_set) real, ggml_tensor* tensor, const void* data,
         size_t offset, size_t size);
void set(decltype(ggml_backend_tensor_set_async) real, ggml_backend_t backend, ggml_tensor* tensor,
         const void* data, size_t offset, size_t size);
void free_buffer(decltype(ggml_backend_buffer_free) real, ggml_backend_buffer_t buffer);

}  // namespace detail
}  // namespace capture
}  // namespace einloom
#pragma GCC visibility pop

// Define EINLOOM_CAPTURE_NO_MACROS to leave a file's calls of ggml as they are.
#ifndef EINLOOM_CAPTURE_NO_MACROS

// clang-format off
#define EINLOOM_SITE {__FILE__, __LINE__, __builtin_FUNCTION()}
#define EINLOOM_OP(real) einloom::capture::detail::at(real, EINLOOM_SITE)
#define EINLOOM_VIA(how, ...) einloom::capture::detail::how(__VA_ARGS__)
#define EINLOOM_COMPUTE(real, ...) einloom::capture::detail::compute(real, #real, __VA_ARGS__)

#define ggml_backend_graph_compute(...) EINLOOM_COMPUTE(ggml_backend_graph_compute, __VA_ARGS__)
#define ggml_backend_graph_compute_async(...) \
  EINLOOM_COMPUTE(ggml_backend_graph_compute_async, __VA_ARGS__)
#define ggml_backend_graph_plan_compute(...) \
  EINLOOM_COMPUTE(ggml_backend_graph_plan_compute, __VA_ARGS__)
#define ggml_backend_sched_graph_compute(...) \
  EINLOOM_COMPUTE(ggml_backend_sched_graph_compute, __VA_ARGS__)
#define ggml_backend_sched_graph_compute_async(...) \
  EINLOOM_COMPUTE(ggml_backend_sched_graph_compute_async, __VA_ARGS__)
#define ggml_graph_compute(...) EINLOOM_COMPUTE(ggml_graph_compute, __VA_ARGS__)
#define ggml_graph_compute_with_ctx(...) EINLOOM_COMPUTE(ggml_graph_compute_with_ctx, __VA_ARGS__)

#define ggml_init(...) EINLOOM_VIA(init, ggml_init, __VA_ARGS__)
#define ggml_reset(...) EINLOOM_VIA(reset, ggml_reset, __VA_ARGS__)
#define ggml_backend_graph_plan_create(...) \
  EINLOOM_VIA(create_plan, ggml_backend_graph_plan_create, __VA_ARGS__)
#define ggml_backend_graph_plan_free(...) \
  EINLOOM_VIA(free_plan, ggml_backend_graph_plan_free, __VA_ARGS__)
#define ggml_backend_tensor_set(...) EINLOOM_VIA(set, ggml_backend_tensor_set, __VA_ARGS__)
#define ggml_backend_tensor_set_async(...) \
  EINLOOM_VIA(set, ggml_backend_tensor_set_async, __VA_ARGS__)
#define ggml_backend_buffer_free(...) \
  EINLOOM_VIA(free_buffer, ggml_backend_buffer_free, __VA_ARGS__)
#define ggml_build_backward_expand(...) \
  EINLOOM_VIA(expand_backward, ggml_build_backward_expand, EINLOOM_SITE, __VA_ARGS__)

// Every function that makes a tensor in ggml 0.12 to 1.0. The preloaded recorder's hooks are built
// from this list.
#define ggml_abs(...) EINLOOM_OP(ggml_abs)(__VA_ARGS__)
#define ggml_abs_inplace(...) EINLOOM_OP(ggml_abs_inplace)(__VA_ARGS__)
#define ggml_acc(...) EINLOOM_OP(ggml_acc)(__VA_ARGS__)
#define ggml_acc_inplace(...) EINLOOM_OP(ggml_acc_inplace)(__VA_ARGS__)
#define ggml_add(...) EINLOOM_OP(ggml_add)(__VA_ARGS__)
#define ggml_add1(...) EINLOOM_OP(ggml_add1)(__VA_ARGS__)
#define ggml_add1_inplace(...) EINLOOM_OP(ggml_add1_inplace)(__VA_ARGS__)
#define ggml_add_cast(...) EINLOOM_OP(ggml_add_cast)(__VA_ARGS__)
#define ggml_add_id(...) EINLOOM_OP(ggml_add_id)(__VA_ARGS__)
#define ggml_add_inplace(...) EINLOOM_OP(ggml_add_inplace)(__VA_ARGS__)
#define ggml_add_rel_pos(...) EINLOOM_OP(ggml_add_rel_pos)(__VA_ARGS__)
#define ggml_add_rel_pos_inplace(...) EINLOOM_OP(ggml_add_rel_pos_inplace)(__VA_ARGS__)
#define ggml_arange(...) EINLOOM_OP(ggml_arange)(__VA_ARGS__)
#define ggml_argmax(...) EINLOOM_OP(ggml_argmax)(__VA_ARGS__)
#define ggml_argsort(...) EINLOOM_OP(ggml_argsort)(__VA_ARGS__)
#define ggml_argsort_top_k(...) EINLOOM_OP(ggml_argsort_top_k)(__VA_ARGS__)
#define ggml_cast(...) EINLOOM_OP(ggml_cast)(__VA_ARGS__)
#define ggml_ceil(...) EINLOOM_OP(ggml_ceil)(__VA_ARGS__)
#define ggml_ceil_inplace(...) EINLOOM_OP(ggml_ceil_inplace)(__VA_ARGS__)
#define ggml_clamp(...) EINLOOM_OP(ggml_clamp)(__VA_ARGS__)
#define ggml_clamp_inplace(...) EINLOOM_OP(ggml_clamp_inplace)(__VA_ARGS__)
#define ggml_col2im_1d(...) EINLOOM_OP(ggml_col2im_1d)(__VA_ARGS__)
#define ggml_concat(...) EINLOOM_OP(ggml_concat)(__VA_ARGS__)
#define ggml_cont(...) EINLOOM_OP(ggml_cont)(__VA_ARGS__)
#define ggml_cont_1d(...) EINLOOM_OP(ggml_cont_1d)(__VA_ARGS__)
#define ggml_cont_2d(...) EINLOOM_OP(ggml_cont_2d)(__VA_ARGS__)
#define ggml_cont_3d(...) EINLOOM_OP(ggml_cont_3d)(__VA_ARGS__)
#define ggml_cont_4d(...) EINLOOM_OP(ggml_cont_4d)(__VA_ARGS__)
#define ggml_conv_1d(...) EINLOOM_OP(ggml_conv_1d)(__VA_ARGS__)
#define ggml_conv_1d_dw(...) EINLOOM_OP(ggml_conv_1d_dw)(__VA_ARGS__)
#define ggml_conv_1d_dw_ph(...) EINLOOM_OP(ggml_conv_1d_dw_ph)(__VA_ARGS__)
#define ggml_conv_1d_ph(...) EINLOOM_OP(ggml_conv_1d_ph)(__VA_ARGS__)
#define ggml_conv_2d(...) EINLOOM_OP(ggml_conv_2d)(__VA_ARGS__)
#define ggml_conv_2d_direct(...) EINLOOM_OP(ggml_conv_2d_direct)(__VA_ARGS__)
#define ggml_conv_2d_dw(...) EINLOOM_OP(ggml_conv_2d_dw)(__VA_ARGS__)
#define ggml_conv_2d_dw_direct(...) EINLOOM_OP(ggml_conv_2d_dw_direct)(__VA_ARGS__)
#define ggml_conv_2d_s1_ph(...) EINLOOM_OP(ggml_conv_2d_s1_ph)(__VA_ARGS__)
#define ggml_conv_2d_sk_p0(...) EINLOOM_OP(ggml_conv_2d_sk_p0)(__VA_ARGS__)
#define ggml_conv_3d(...) EINLOOM_OP(ggml_conv_3d)(__VA_ARGS__)
#define ggml_conv_3d_direct(...) EINLOOM_OP(ggml_conv_3d_direct)(__VA_ARGS__)
#define ggml_conv_transpose_1d(...) EINLOOM_OP(ggml_conv_transpose_1d)(__VA_ARGS__)
#define ggml_conv_transpose_2d_p0(...) EINLOOM_OP(ggml_conv_transpose_2d_p0)(__VA_ARGS__)
#define ggml_cos(...) EINLOOM_OP(ggml_cos)(__VA_ARGS__)
#define ggml_cos_inplace(...) EINLOOM_OP(ggml_cos_inplace)(__VA_ARGS__)
#define ggml_count_equal(...) EINLOOM_OP(ggml_count_equal)(__VA_ARGS__)
#define ggml_cpy(...) EINLOOM_OP(ggml_cpy)(__VA_ARGS__)
#define ggml_cross_entropy_loss(...) EINLOOM_OP(ggml_cross_entropy_loss)(__VA_ARGS__)
#define ggml_cross_entropy_loss_back(...) EINLOOM_OP(ggml_cross_entropy_loss_back)(__VA_ARGS__)
#define ggml_cumsum(...) EINLOOM_OP(ggml_cumsum)(__VA_ARGS__)
#define ggml_custom_4d(...) EINLOOM_OP(ggml_custom_4d)(__VA_ARGS__)
#define ggml_custom_inplace(...) EINLOOM_OP(ggml_custom_inplace)(__VA_ARGS__)
#define ggml_diag(...) EINLOOM_OP(ggml_diag)(__VA_ARGS__)
#define ggml_diag_mask_inf(...) EINLOOM_OP(ggml_diag_mask_inf)(__VA_ARGS__)
#define ggml_diag_mask_inf_inplace(...) EINLOOM_OP(ggml_diag_mask_inf_inplace)(__VA_ARGS__)
#define ggml_diag_mask_zero(...) EINLOOM_OP(ggml_diag_mask_zero)(__VA_ARGS__)
#define ggml_diag_mask_zero_inplace(...) EINLOOM_OP(ggml_diag_mask_zero_inplace)(__VA_ARGS__)
#define ggml_div(...) EINLOOM_OP(ggml_div)(__VA_ARGS__)
#define ggml_div_inplace(...) EINLOOM_OP(ggml_div_inplace)(__VA_ARGS__)
#define ggml_dsv4_hc_comb(...) EINLOOM_OP(ggml_dsv4_hc_comb)(__VA_ARGS__)
#define ggml_dsv4_hc_post(...) EINLOOM_OP(ggml_dsv4_hc_post)(__VA_ARGS__)
#define ggml_dsv4_hc_pre(...) EINLOOM_OP(ggml_dsv4_hc_pre)(__VA_ARGS__)
#define ggml_dsv4_hc_pre_gated(...) EINLOOM_OP(ggml_dsv4_hc_pre_gated)(__VA_ARGS__)
#define ggml_dup(...) EINLOOM_OP(ggml_dup)(__VA_ARGS__)
#define ggml_dup_inplace(...) EINLOOM_OP(ggml_dup_inplace)(__VA_ARGS__)
#define ggml_dup_tensor(...) EINLOOM_OP(ggml_dup_tensor)(__VA_ARGS__)
#define ggml_elu(...) EINLOOM_OP(ggml_elu)(__VA_ARGS__)
#define ggml_elu_inplace(...) EINLOOM_OP(ggml_elu_inplace)(__VA_ARGS__)
#define ggml_exp(...) EINLOOM_OP(ggml_exp)(__VA_ARGS__)
#define ggml_exp_inplace(...) EINLOOM_OP(ggml_exp_inplace)(__VA_ARGS__)
#define ggml_expm1(...) EINLOOM_OP(ggml_expm1)(__VA_ARGS__)
#define ggml_expm1_inplace(...) EINLOOM_OP(ggml_expm1_inplace)(__VA_ARGS__)
#define ggml_fill(...) EINLOOM_OP(ggml_fill)(__VA_ARGS__)
#define ggml_fill_inplace(...) EINLOOM_OP(ggml_fill_inplace)(__VA_ARGS__)
#define ggml_flash_attn_back(...) EINLOOM_OP(ggml_flash_attn_back)(__VA_ARGS__)
#define ggml_flash_attn_ext(...) EINLOOM_OP(ggml_flash_attn_ext)(__VA_ARGS__)
#define ggml_flash_attn_ext_rows(...) EINLOOM_OP(ggml_flash_attn_ext_rows)(__VA_ARGS__)
#define ggml_floor(...) EINLOOM_OP(ggml_floor)(__VA_ARGS__)
#define ggml_floor_inplace(...) EINLOOM_OP(ggml_floor_inplace)(__VA_ARGS__)
#define ggml_gated_delta_net(...) EINLOOM_OP(ggml_gated_delta_net)(__VA_ARGS__)
#define ggml_gated_linear_attn(...) EINLOOM_OP(ggml_gated_linear_attn)(__VA_ARGS__)
#define ggml_geglu(...) EINLOOM_OP(ggml_geglu)(__VA_ARGS__)
#define ggml_geglu_erf(...) EINLOOM_OP(ggml_geglu_erf)(__VA_ARGS__)
#define ggml_geglu_erf_split(...) EINLOOM_OP(ggml_geglu_erf_split)(__VA_ARGS__)
#define ggml_geglu_erf_swapped(...) EINLOOM_OP(ggml_geglu_erf_swapped)(__VA_ARGS__)
#define ggml_geglu_quick(...) EINLOOM_OP(ggml_geglu_quick)(__VA_ARGS__)
#define ggml_geglu_quick_split(...) EINLOOM_OP(ggml_geglu_quick_split)(__VA_ARGS__)
#define ggml_geglu_quick_swapped(...) EINLOOM_OP(ggml_geglu_quick_swapped)(__VA_ARGS__)
#define ggml_geglu_split(...) EINLOOM_OP(ggml_geglu_split)(__VA_ARGS__)
#define ggml_geglu_swapped(...) EINLOOM_OP(ggml_geglu_swapped)(__VA_ARGS__)
#define ggml_gelu(...) EINLOOM_OP(ggml_gelu)(__VA_ARGS__)
#define ggml_gelu_erf(...) EINLOOM_OP(ggml_gelu_erf)(__VA_ARGS__)
#define ggml_gelu_erf_inplace(...) EINLOOM_OP(ggml_gelu_erf_inplace)(__VA_ARGS__)
#define ggml_gelu_inplace(...) EINLOOM_OP(ggml_gelu_inplace)(__VA_ARGS__)
#define ggml_gelu_quick(...) EINLOOM_OP(ggml_gelu_quick)(__VA_ARGS__)
#define ggml_gelu_quick_inplace(...) EINLOOM_OP(ggml_gelu_quick_inplace)(__VA_ARGS__)
#define ggml_get_rel_pos(...) EINLOOM_OP(ggml_get_rel_pos)(__VA_ARGS__)
#define ggml_get_rows(...) EINLOOM_OP(ggml_get_rows)(__VA_ARGS__)
#define ggml_get_rows_back(...) EINLOOM_OP(ggml_get_rows_back)(__VA_ARGS__)
#define ggml_glu(...) EINLOOM_OP(ggml_glu)(__VA_ARGS__)
#define ggml_glu_split(...) EINLOOM_OP(ggml_glu_split)(__VA_ARGS__)
#define ggml_group_norm(...) EINLOOM_OP(ggml_group_norm)(__VA_ARGS__)
#define ggml_group_norm_inplace(...) EINLOOM_OP(ggml_group_norm_inplace)(__VA_ARGS__)
#define ggml_hardsigmoid(...) EINLOOM_OP(ggml_hardsigmoid)(__VA_ARGS__)
#define ggml_hardswish(...) EINLOOM_OP(ggml_hardswish)(__VA_ARGS__)
#define ggml_im2col(...) EINLOOM_OP(ggml_im2col)(__VA_ARGS__)
#define ggml_im2col_3d(...) EINLOOM_OP(ggml_im2col_3d)(__VA_ARGS__)
#define ggml_im2col_back(...) EINLOOM_OP(ggml_im2col_back)(__VA_ARGS__)
#define ggml_interpolate(...) EINLOOM_OP(ggml_interpolate)(__VA_ARGS__)
#define ggml_l2_norm(...) EINLOOM_OP(ggml_l2_norm)(__VA_ARGS__)
#define ggml_l2_norm_inplace(...) EINLOOM_OP(ggml_l2_norm_inplace)(__VA_ARGS__)
#define ggml_leaky_relu(...) EINLOOM_OP(ggml_leaky_relu)(__VA_ARGS__)
#define ggml_lightning_indexer(...) EINLOOM_OP(ggml_lightning_indexer)(__VA_ARGS__)
#define ggml_log(...) EINLOOM_OP(ggml_log)(__VA_ARGS__)
#define ggml_log_inplace(...) EINLOOM_OP(ggml_log_inplace)(__VA_ARGS__)
#define ggml_map_custom1(...) EINLOOM_OP(ggml_map_custom1)(__VA_ARGS__)
#define ggml_map_custom1_inplace(...) EINLOOM_OP(ggml_map_custom1_inplace)(__VA_ARGS__)
#define ggml_map_custom2(...) EINLOOM_OP(ggml_map_custom2)(__VA_ARGS__)
#define ggml_map_custom2_inplace(...) EINLOOM_OP(ggml_map_custom2_inplace)(__VA_ARGS__)
#define ggml_map_custom3(...) EINLOOM_OP(ggml_map_custom3)(__VA_ARGS__)
#define ggml_map_custom3_inplace(...) EINLOOM_OP(ggml_map_custom3_inplace)(__VA_ARGS__)
#define ggml_mean(...) EINLOOM_OP(ggml_mean)(__VA_ARGS__)
#define ggml_mul(...) EINLOOM_OP(ggml_mul)(__VA_ARGS__)
#define ggml_mul_inplace(...) EINLOOM_OP(ggml_mul_inplace)(__VA_ARGS__)
#define ggml_mul_mat(...) EINLOOM_OP(ggml_mul_mat)(__VA_ARGS__)
#define ggml_mul_mat_id(...) EINLOOM_OP(ggml_mul_mat_id)(__VA_ARGS__)
#define ggml_neg(...) EINLOOM_OP(ggml_neg)(__VA_ARGS__)
#define ggml_neg_inplace(...) EINLOOM_OP(ggml_neg_inplace)(__VA_ARGS__)
#define ggml_new_f32(...) EINLOOM_OP(ggml_new_f32)(__VA_ARGS__)
#define ggml_new_i32(...) EINLOOM_OP(ggml_new_i32)(__VA_ARGS__)
#define ggml_new_tensor(...) EINLOOM_OP(ggml_new_tensor)(__VA_ARGS__)
#define ggml_new_tensor_1d(...) EINLOOM_OP(ggml_new_tensor_1d)(__VA_ARGS__)
#define ggml_new_tensor_2d(...) EINLOOM_OP(ggml_new_tensor_2d)(__VA_ARGS__)
#define ggml_new_tensor_3d(...) EINLOOM_OP(ggml_new_tensor_3d)(__VA_ARGS__)
#define ggml_new_tensor_4d(...) EINLOOM_OP(ggml_new_tensor_4d)(__VA_ARGS__)
#define ggml_norm(...) EINLOOM_OP(ggml_norm)(__VA_ARGS__)
#define ggml_norm_inplace(...) EINLOOM_OP(ggml_norm_inplace)(__VA_ARGS__)
#define ggml_opt_step_adamw(...) EINLOOM_OP(ggml_opt_step_adamw)(__VA_ARGS__)
#define ggml_opt_step_sgd(...) EINLOOM_OP(ggml_opt_step_sgd)(__VA_ARGS__)
#define ggml_out_prod(...) EINLOOM_OP(ggml_out_prod)(__VA_ARGS__)
#define ggml_pad(...) EINLOOM_OP(ggml_pad)(__VA_ARGS__)
#define ggml_pad_circular(...) EINLOOM_OP(ggml_pad_circular)(__VA_ARGS__)
#define ggml_pad_ext(...) EINLOOM_OP(ggml_pad_ext)(__VA_ARGS__)
#define ggml_pad_ext_circular(...) EINLOOM_OP(ggml_pad_ext_circular)(__VA_ARGS__)
#define ggml_pad_reflect_1d(...) EINLOOM_OP(ggml_pad_reflect_1d)(__VA_ARGS__)
#define ggml_permute(...) EINLOOM_OP(ggml_permute)(__VA_ARGS__)
#define ggml_pool_1d(...) EINLOOM_OP(ggml_pool_1d)(__VA_ARGS__)
#define ggml_pool_2d(...) EINLOOM_OP(ggml_pool_2d)(__VA_ARGS__)
#define ggml_pool_2d_back(...) EINLOOM_OP(ggml_pool_2d_back)(__VA_ARGS__)
#define ggml_reglu(...) EINLOOM_OP(ggml_reglu)(__VA_ARGS__)
#define ggml_reglu_split(...) EINLOOM_OP(ggml_reglu_split)(__VA_ARGS__)
#define ggml_reglu_swapped(...) EINLOOM_OP(ggml_reglu_swapped)(__VA_ARGS__)
#define ggml_relu(...) EINLOOM_OP(ggml_relu)(__VA_ARGS__)
#define ggml_relu_inplace(...) EINLOOM_OP(ggml_relu_inplace)(__VA_ARGS__)
#define ggml_repeat(...) EINLOOM_OP(ggml_repeat)(__VA_ARGS__)
#define ggml_repeat_4d(...) EINLOOM_OP(ggml_repeat_4d)(__VA_ARGS__)
#define ggml_repeat_back(...) EINLOOM_OP(ggml_repeat_back)(__VA_ARGS__)
#define ggml_reshape(...) EINLOOM_OP(ggml_reshape)(__VA_ARGS__)
#define ggml_reshape_1d(...) EINLOOM_OP(ggml_reshape_1d)(__VA_ARGS__)
#define ggml_reshape_2d(...) EINLOOM_OP(ggml_reshape_2d)(__VA_ARGS__)
#define ggml_reshape_3d(...) EINLOOM_OP(ggml_reshape_3d)(__VA_ARGS__)
#define ggml_reshape_4d(...) EINLOOM_OP(ggml_reshape_4d)(__VA_ARGS__)
#define ggml_rms_norm(...) EINLOOM_OP(ggml_rms_norm)(__VA_ARGS__)
#define ggml_rms_norm_back(...) EINLOOM_OP(ggml_rms_norm_back)(__VA_ARGS__)
#define ggml_rms_norm_inplace(...) EINLOOM_OP(ggml_rms_norm_inplace)(__VA_ARGS__)
#define ggml_roll(...) EINLOOM_OP(ggml_roll)(__VA_ARGS__)
#define ggml_rope(...) EINLOOM_OP(ggml_rope)(__VA_ARGS__)
#define ggml_rope_custom(...) EINLOOM_OP(ggml_rope_custom)(__VA_ARGS__)
#define ggml_rope_custom_inplace(...) EINLOOM_OP(ggml_rope_custom_inplace)(__VA_ARGS__)
#define ggml_rope_ext(...) EINLOOM_OP(ggml_rope_ext)(__VA_ARGS__)
#define ggml_rope_ext_back(...) EINLOOM_OP(ggml_rope_ext_back)(__VA_ARGS__)
#define ggml_rope_ext_inplace(...) EINLOOM_OP(ggml_rope_ext_inplace)(__VA_ARGS__)
#define ggml_rope_inplace(...) EINLOOM_OP(ggml_rope_inplace)(__VA_ARGS__)
#define ggml_rope_multi(...) EINLOOM_OP(ggml_rope_multi)(__VA_ARGS__)
#define ggml_rope_multi_back(...) EINLOOM_OP(ggml_rope_multi_back)(__VA_ARGS__)
#define ggml_rope_multi_inplace(...) EINLOOM_OP(ggml_rope_multi_inplace)(__VA_ARGS__)
#define ggml_round(...) EINLOOM_OP(ggml_round)(__VA_ARGS__)
#define ggml_round_inplace(...) EINLOOM_OP(ggml_round_inplace)(__VA_ARGS__)
#define ggml_rwkv_wkv6(...) EINLOOM_OP(ggml_rwkv_wkv6)(__VA_ARGS__)
#define ggml_rwkv_wkv7(...) EINLOOM_OP(ggml_rwkv_wkv7)(__VA_ARGS__)
#define ggml_scale(...) EINLOOM_OP(ggml_scale)(__VA_ARGS__)
#define ggml_scale_bias(...) EINLOOM_OP(ggml_scale_bias)(__VA_ARGS__)
#define ggml_scale_bias_inplace(...) EINLOOM_OP(ggml_scale_bias_inplace)(__VA_ARGS__)
#define ggml_scale_inplace(...) EINLOOM_OP(ggml_scale_inplace)(__VA_ARGS__)
#define ggml_set(...) EINLOOM_OP(ggml_set)(__VA_ARGS__)
#define ggml_set_1d(...) EINLOOM_OP(ggml_set_1d)(__VA_ARGS__)
#define ggml_set_1d_inplace(...) EINLOOM_OP(ggml_set_1d_inplace)(__VA_ARGS__)
#define ggml_set_2d(...) EINLOOM_OP(ggml_set_2d)(__VA_ARGS__)
#define ggml_set_2d_inplace(...) EINLOOM_OP(ggml_set_2d_inplace)(__VA_ARGS__)
#define ggml_set_inplace(...) EINLOOM_OP(ggml_set_inplace)(__VA_ARGS__)
#define ggml_set_rows(...) EINLOOM_OP(ggml_set_rows)(__VA_ARGS__)
#define ggml_sgn(...) EINLOOM_OP(ggml_sgn)(__VA_ARGS__)
#define ggml_sgn_inplace(...) EINLOOM_OP(ggml_sgn_inplace)(__VA_ARGS__)
#define ggml_sigmoid(...) EINLOOM_OP(ggml_sigmoid)(__VA_ARGS__)
#define ggml_sigmoid_back(...) EINLOOM_OP(ggml_sigmoid_back)(__VA_ARGS__)
#define ggml_sigmoid_inplace(...) EINLOOM_OP(ggml_sigmoid_inplace)(__VA_ARGS__)
#define ggml_silu(...) EINLOOM_OP(ggml_silu)(__VA_ARGS__)
#define ggml_silu_back(...) EINLOOM_OP(ggml_silu_back)(__VA_ARGS__)
#define ggml_silu_inplace(...) EINLOOM_OP(ggml_silu_inplace)(__VA_ARGS__)
#define ggml_sin(...) EINLOOM_OP(ggml_sin)(__VA_ARGS__)
#define ggml_sin_inplace(...) EINLOOM_OP(ggml_sin_inplace)(__VA_ARGS__)
#define ggml_sleep(...) EINLOOM_OP(ggml_sleep)(__VA_ARGS__)
#define ggml_soft_max(...) EINLOOM_OP(ggml_soft_max)(__VA_ARGS__)
#define ggml_soft_max_ext(...) EINLOOM_OP(ggml_soft_max_ext)(__VA_ARGS__)
#define ggml_soft_max_ext_back(...) EINLOOM_OP(ggml_soft_max_ext_back)(__VA_ARGS__)
#define ggml_soft_max_ext_back_inplace(...) EINLOOM_OP(ggml_soft_max_ext_back_inplace)(__VA_ARGS__)
#define ggml_soft_max_ext_inplace(...) EINLOOM_OP(ggml_soft_max_ext_inplace)(__VA_ARGS__)
#define ggml_soft_max_inplace(...) EINLOOM_OP(ggml_soft_max_inplace)(__VA_ARGS__)
#define ggml_softplus(...) EINLOOM_OP(ggml_softplus)(__VA_ARGS__)
#define ggml_softplus_inplace(...) EINLOOM_OP(ggml_softplus_inplace)(__VA_ARGS__)
#define ggml_solve_tri(...) EINLOOM_OP(ggml_solve_tri)(__VA_ARGS__)
#define ggml_sqr(...) EINLOOM_OP(ggml_sqr)(__VA_ARGS__)
#define ggml_sqr_inplace(...) EINLOOM_OP(ggml_sqr_inplace)(__VA_ARGS__)
#define ggml_sqrt(...) EINLOOM_OP(ggml_sqrt)(__VA_ARGS__)
#define ggml_sqrt_inplace(...) EINLOOM_OP(ggml_sqrt_inplace)(__VA_ARGS__)
#define ggml_ssm_conv(...) EINLOOM_OP(ggml_ssm_conv)(__VA_ARGS__)
#define ggml_ssm_scan(...) EINLOOM_OP(ggml_ssm_scan)(__VA_ARGS__)
#define ggml_step(...) EINLOOM_OP(ggml_step)(__VA_ARGS__)
#define ggml_step_inplace(...) EINLOOM_OP(ggml_step_inplace)(__VA_ARGS__)
#define ggml_sub(...) EINLOOM_OP(ggml_sub)(__VA_ARGS__)
#define ggml_sub_inplace(...) EINLOOM_OP(ggml_sub_inplace)(__VA_ARGS__)
#define ggml_sum(...) EINLOOM_OP(ggml_sum)(__VA_ARGS__)
#define ggml_sum_rows(...) EINLOOM_OP(ggml_sum_rows)(__VA_ARGS__)
#define ggml_swiglu(...) EINLOOM_OP(ggml_swiglu)(__VA_ARGS__)
#define ggml_swiglu_clamp(...) EINLOOM_OP(ggml_swiglu_clamp)(__VA_ARGS__)
#define ggml_swiglu_oai(...) EINLOOM_OP(ggml_swiglu_oai)(__VA_ARGS__)
#define ggml_swiglu_split(...) EINLOOM_OP(ggml_swiglu_split)(__VA_ARGS__)
#define ggml_swiglu_swapped(...) EINLOOM_OP(ggml_swiglu_swapped)(__VA_ARGS__)
#define ggml_tanh(...) EINLOOM_OP(ggml_tanh)(__VA_ARGS__)
#define ggml_tanh_inplace(...) EINLOOM_OP(ggml_tanh_inplace)(__VA_ARGS__)
#define ggml_timestep_embedding(...) EINLOOM_OP(ggml_timestep_embedding)(__VA_ARGS__)
#define ggml_top_k(...) EINLOOM_OP(ggml_top_k)(__VA_ARGS__)
#define ggml_top_k_mask(...) EINLOOM_OP(ggml_top_k_mask)(__VA_ARGS__)
#define ggml_transpose(...) EINLOOM_OP(ggml_transpose)(__VA_ARGS__)
#define ggml_tri(...) EINLOOM_OP(ggml_tri)(__VA_ARGS__)
#define ggml_trunc(...) EINLOOM_OP(ggml_trunc)(__VA_ARGS__)
#define ggml_trunc_inplace(...) EINLOOM_OP(ggml_trunc_inplace)(__VA_ARGS__)
#define ggml_unary(...) EINLOOM_OP(ggml_unary)(__VA_ARGS__)
#define ggml_unary_inplace(...) EINLOOM_OP(ggml_unary_inplace)(__VA_ARGS__)
#define ggml_upscale(...) EINLOOM_OP(ggml_upscale)(__VA_ARGS__)
#define ggml_upscale_ext(...) EINLOOM_OP(ggml_upscale_ext)(__VA_ARGS__)
#define ggml_view_1d(...) EINLOOM_OP(ggml_view_1d)(__VA_ARGS__)
#define ggml_view_2d(...) EINLOOM_OP(ggml_view_2d)(__VA_ARGS__)
#define ggml_view_3d(...) EINLOOM_OP(ggml_view_3d)(__VA_ARGS__)
#define ggml_view_4d(...) EINLOOM_OP(ggml_view_4d)(__VA_ARGS__)
#define ggml_view_tensor(...) EINLOOM_OP(ggml_view_tensor)(__VA_ARGS__)
#define ggml_win_part(...) EINLOOM_OP(ggml_win_part)(__VA_ARGS__)
#define ggml_win_unpart(...) EINLOOM_OP(ggml_win_unpart)(__VA_ARGS__)
#define ggml_xielu(...) EINLOOM_OP(ggml_xielu)(__VA_ARGS__)
// clang-format on

#endif

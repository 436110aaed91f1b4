// ggml's constructors that differ between its versions, as one spelling for the tests.
#pragma once

#include <ggml.h>

#include <cmath>
#include <string_view>
#include <type_traits>

#include "base/shape.h"

namespace einloom::testing {

/// Turns `node` into an op that ggml 1.0 has dropped. False if this ggml lacks it.
inline bool make_old_op(ggml_tensor* node, std::string_view name) {
  for (int op = 0; op < GGML_OP_COUNT; ++op) {
    if (name != ggml_op_name(static_cast<ggml_op>(op))) continue;
    node->op = static_cast<ggml_op>(op);
    return true;
  }
  return false;
}

/// DIAG_MASK_INF, or in a ggml without it the sum with such a mask. `context` must hold data.
inline ggml_tensor* diag_mask_inf(ggml_context* context, ggml_tensor* x, int past,
                                  bool in_place = false) {
  ggml_tensor* masked = (in_place ? ggml_dup_inplace : ggml_dup)(context, x);
  masked->op_params[0] = past;
  if (make_old_op(masked, "DIAG_MASK_INF")) return masked;
  ggml_tensor* mask = ggml_new_tensor_2d(context, GGML_TYPE_F32, x->ne[0], x->ne[1]);
  for (std::int64_t i = 0; i < ggml_nelements(mask); ++i)
    static_cast<float*>(mask->data)[i] = i % x->ne[0] > past + i / x->ne[0] ? -INFINITY : 0;
  return (in_place ? ggml_add_inplace : ggml_add)(context, x, mask);
}

/// `ggml_conv_2d` with patches in f32. From 1.0 on, that rounds them to f16 even for an f32 kernel.
template <class... Sliding>
ggml_tensor* exact_conv_2d(ggml_context* context, ggml_tensor* kernel, ggml_tensor* images,
                           Sliding... sliding) {
  ggml_tensor* patches = ggml_im2col(context, kernel, images, sliding..., true, GGML_TYPE_F32);
  const auto [taps, width, height, batch] = patches->ne;
  ggml_tensor* y =
      ggml_mul_mat(context, ggml_reshape_2d(context, patches, taps, width * height * batch),
                   ggml_reshape_2d(context, kernel, taps, kernel->ne[3]));
  y = ggml_reshape_4d(context, y, width, height, batch, kernel->ne[3]);
  return ggml_cont(context, ggml_permute(context, y, 0, 1, 3, 2));
}

/// With one slot for states.
template <class... Sources>
ggml_tensor* ssm_scan(ggml_context* context, Sources... sources) {
  if constexpr (std::is_invocable_v<decltype(ggml_ssm_scan), ggml_context*, Sources...>) {
    return ggml_ssm_scan(context, sources...);
  } else {
    return ggml_ssm_scan(context, sources..., 1);
  }
}

inline constexpr bool state_has_slots =
    std::is_invocable_v<decltype(ggml_gated_delta_net), ggml_context*, ggml_tensor*, ggml_tensor*,
                        ggml_tensor*, ggml_tensor*, ggml_tensor*, ggml_tensor*>;

/// The sizes of the state that `gated_delta_net` takes.
inline Shape delta_net_state(std::int64_t width, std::int64_t heads, std::int64_t sequences,
                             std::int64_t slots) {
  return state_has_slots ? Shape{width * width * heads, slots, sequences}
                         : Shape{width, width, heads, sequences};
}

template <class Source>
ggml_tensor* gated_delta_net(ggml_context* context, Source q, Source k, Source v, Source gate,
                             Source beta, Source state, [[maybe_unused]] std::int64_t slots) {
  if constexpr (state_has_slots) {
    return ggml_gated_delta_net(context, q, k, v, gate, beta, state);
  } else {
    return ggml_gated_delta_net(context, q, k, v, gate, beta, state, slots);
  }
}

}  // namespace einloom::testing

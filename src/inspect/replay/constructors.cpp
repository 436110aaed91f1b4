// The ops that only ggml can compute, built again by ggml to check their shapes.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "inspect/replay/rebuild.h"

namespace einloom::inspect {
namespace {

ggml_tensor* constructed(ggml_context* c, const ggml_tensor& node) {
  const auto s = [&](int index) {
    if (node.src[index] == nullptr) throw Unfit(fmt::format("it lacks its source {}", index));
    return node.src[index];
  };
  const std::int32_t* p = node.op_params;
  const auto size = [&](int dimension) { return static_cast<int>(node.ne[dimension]); };
  switch (node.op) {
    case GGML_OP_IM2COL_3D:
      return ggml_im2col_3d(c, s(0), s(1), p[9], p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7],
                            p[8], node.type);
    case GGML_OP_CONV_3D:
      return ggml_conv_3d_direct(c, s(0), s(1), p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7],
                                 p[8], p[9], p[10], p[11]);
    case GGML_OP_SSM_CONV: return ggml_ssm_conv(c, s(0), s(1));
    case GGML_OP_SSM_SCAN: return ggml_ssm_scan(c, s(0), s(1), s(2), s(3), s(4), s(5), s(6));
    case GGML_OP_WIN_PART: return ggml_win_part(c, s(0), p[2]);
    case GGML_OP_WIN_UNPART: {
      // Its constructor checks nothing, but the source must be what parting the result gives.
      ggml_tensor* whole = ggml_win_unpart(c, s(0), size(1), size(2), p[0]);
      return ggml_are_same_shape(ggml_win_part(c, whole, p[0]), s(0)) ? whole : nullptr;
    }
    case GGML_OP_GET_REL_POS: return ggml_get_rel_pos(c, s(0), size(2), size(1));
    case GGML_OP_ADD_REL_POS:
      return (p[0] != 0 ? ggml_add_rel_pos_inplace : ggml_add_rel_pos)(c, s(0), s(1), s(2));
    case GGML_OP_RWKV_WKV6: return ggml_rwkv_wkv6(c, s(0), s(1), s(2), s(3), s(4), s(5));
    case GGML_OP_RWKV_WKV7: return ggml_rwkv_wkv7(c, s(0), s(1), s(2), s(3), s(4), s(5), s(6));
    case GGML_OP_GATED_LINEAR_ATTN:
      return ggml_gated_linear_attn(c, s(0), s(1), s(2), s(3), s(4), std::bit_cast<float>(p[0]));
    case GGML_OP_SOLVE_TRI: return ggml_solve_tri(c, s(0), s(1), true, true, false);
    case GGML_OP_GATED_DELTA_NET:
      return ggml_gated_delta_net(c, s(0), s(1), s(2), s(3), s(4), s(5));
    default: throw Unfit("einloom cannot check the shapes of this op, so it does not run it");
  }
}

}  // namespace

void check_by_constructor(ggml_context* context, ggml_tensor* node) {
  const ggml_tensor* twin = constructed(context, *node);
  if (twin == nullptr || twin->type != node->type || !std::ranges::equal(twin->ne, node->ne) ||
      !ggml_is_contiguous(node) || !std::ranges::equal(twin->op_params, node->op_params)) {
    throw Unfit("it is malformed: ggml builds another node from these sources and parameters");
  }
}

}  // namespace einloom::inspect

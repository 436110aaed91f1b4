// Rules for an op's common cases that reach the targets' kernels. The referee keeps to the general
// rules, which take the steps that ggml takes and so round where it does.
#include <cmath>

#include "lift/layers.h"
#include "lift/region.h"
#include "lift/rule.h"

namespace einloom::lift {
namespace {

Tensor plain_rope(const Operands& x) {
  const std::int64_t mode = x.integer(2);
  const bool stretched = x.has(2) || x.real(6) != 1 || x.real(7) != 0 || x.real(8) != 1;
  if ((mode != 0 && mode != 2) || stretched || x.integer(15) != 0) return {};
  return rope(x[0], {.positions = reshape(x.indices(1), {-1}),
                     .base = x.real(5),
                     .dimensions = x.integer(1),
                     .interleaved = mode == 0});
}

Tensor fused_attention(const Operands& x) {
  return x.has(5) ? Tensor() : attention_by_heads(x[0], x[1], x[2], flash_options(x));
}

Tensor pooled(const Operands& x, const Slide& down, const Slide& across) {
  const auto fits = [](const Slide& slide) {
    return slide.fits() && 2 * slide.padding <= slide.kernel;
  };
  if (!fits(down) || !fits(across)) return {};
  const Sizes window = {down.kernel, across.kernel};
  const PoolOptions options = {.stride = Sizes{down.stride, across.stride},
                               .padding = {down.padding, across.padding}};
  return pools_largest(x) ? max_pool(x[0], window, options) : average_pool(x[0], window, options);
}

Tensor plain_pool_1d(const Operands& x) {
  const Sliding sliding = sliding_of_pool_1d(x);
  if (!pools_largest(x) && sliding.across.padding > 0) return {};
  return pooled(x, sliding.down, sliding.across);
}

Tensor plain_pool_2d(const Operands& x) {
  const Sliding sliding = sliding_of_pool_2d(x, x[0].shape());
  return pooled(x, sliding.down, sliding.across);
}

/// Nearest neighbours by whole factors.
Tensor repeated_pixels(const Operands& x) {
  Tensor images = x[0];
  for (int axis = 0; axis < 4; ++axis) {
    const std::int64_t size = images.shape()[axis];
    if (size == 0 || x.shape()[axis] % size != 0) return {};
    images = each_repeated(images, axis, x.shape()[axis]);
  }
  return images;
}

Tensor interpolated(const Operands& x) {
  enum { nearest, bilinear, bicubic, align_corners = 1 << 8 };
  if (x.integer(0) == nearest) return repeated_pixels(x);
  const std::int64_t mode = x.integer(0) & ~align_corners;
  const Shape& shape = x.shape();
  if ((mode != bilinear && mode != bicubic) || x[0].size(0) != shape[0] || x[0].size(1) != shape[1])
    return {};
  return interpolate(x[0], {shape[2], shape[3]},
                     {.mode = mode == bilinear ? Interpolation::linear : Interpolation::cubic,
                      .align_corners = mode != x.integer(0)});
}

/// SET, or with `adds` ACC, by slices.
template <bool adds>
Tensor placed(const Operands& x) {
  Shape strides = {0, 0, 0, 1};
  for (int axis = 0; axis < 3; ++axis) {
    if (x[1].shape()[axis] > 1) strides[axis] = x.quotient(x.integer(2 - axis), 4);
  }
  const Region region(x[1].shape(), strides, x.quotient(x.integer(3), 4),
                      type_of(x.like_result(0)).elements());
  if (!region.is_regular()) return {};
  return reshape(region.written(x[0], adds ? region.read(x[0]) + x[1] : x[1]), x.shape());
}

// experts[1 e n k], rows[1 t r k] and indices[1 1 t u] give [1 t u n].
Tensor routed_product(const Operands& x) {
  const Shape& experts = x[0].shape();
  const std::int64_t tokens = x.indices(2).shape()[2];
  const std::int64_t used = x[2].shape()[3];
  x.require(x[1].shape()[1] == tokens && x[1].shape()[3] == experts[3], "rows for each token");
  Tensor rows = x.broadcastable(x[1], {1, tokens, used, experts[3]});
  Tensor ids = reshape(x[2], {tokens, used});
  const auto checked = [&](Tensor some) { return checked_indices(some, experts[1], {}); };
  ids = x.may_skip(2) ? where(ids == -1, -1, checked(where(ids == -1, 0, ids))) : checked(ids);
  return reshape(expert_matmul(reshape(rows, {tokens, rows.shape()[2], experts[3]}),
                               reshape(x[0], {experts[1], experts[2], experts[3]}), ids),
                 {1, tokens, used, experts[2]});
}

constexpr Rule shortcut_table[] = {
    {"ROPE", plain_rope},       {"FLASH_ATTN_EXT", fused_attention}, {"POOL_1D", plain_pool_1d},
    {"POOL_2D", plain_pool_2d}, {"UPSCALE", interpolated},           {"SET", placed<false>},
    {"ACC", placed<true>},      {"MUL_MAT_ID", routed_product},
};

}  // namespace

AttentionOptions flash_options(const Operands& x) {
  const Shape& queries = x[0].shape();
  AttentionOptions options = {.scale = x.real(0)};
  if (x.real(2) != 0) options.cap = std::abs(x.real(2));
  if (x.has(4)) options.sinks = reshape(x[4], {queries[1]});
  if (!x.has(3)) return options;
  options.mask = score_mask(x, 3, {queries[0], queries[1], queries[2], x[1].shape()[2]});
  if (x.real(1) > 0) options.slopes = reshape(alibi_slopes(x, queries[1], x.real(1)), {queries[1]});
  return options;
}

Tensor attention_by_heads(Tensor queries, Tensor keys, Tensor values,
                          const AttentionOptions& options) {
  const std::int64_t batch = queries.shape()[0];
  const auto serves_batch = [&](const Tensor& x) {
    return x.shape()[0] == batch || x.shape()[0] == 1;
  };
  if (!serves_batch(keys) || !serves_batch(values) || keys.shape()[1] != values.shape()[1] ||
      type_of(keys).elements() == 0) {
    return {};
  }
  const auto by_time = [&](Tensor x) {
    const Shape& shape = x.shape();
    return permute(expand(x, {batch, shape[1], shape[2], shape[3]}), {0, 2, 1, 3});
  };
  return attention(by_time(queries), by_time(keys), by_time(values), options);
}

std::span<const Rule> shortcut_rules() { return shortcut_table; }

}  // namespace einloom::lift

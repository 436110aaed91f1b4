// What a lifter that knows more than the graph says, such as where packed examples start, builds
// on.
#pragma once

#include "lift/rule.h"

namespace einloom::lift {

/// The scale, cap, sinks, slopes and mask of a FLASH_ATTN_EXT, for `attention_by_heads`.
AttentionOptions flash_options(const Operands& x);

/// ALiBi's factor on the mask of each head, as `[1 h 1 1]`.
Tensor alibi_slopes(const Operands& x, std::int64_t heads, double largest_bias);
/// The mask in `source`, in a shape that broadcasts to `scores[b h t s]`.
Tensor score_mask(const Operands& x, std::size_t source, const Shape& scores);

/// As `lift_for_speed`, for SSM_CONV and the recurrences. No tensor for another op. `starts` is
/// bool `[sequences tokens]`, true for the tokens before which the state is cleared, or no tensor.
Tensor lift_recurrent(Builder& builder, const Node& node, std::span<const Tensor> sources,
                      const Tensor& starts);

}  // namespace einloom::lift

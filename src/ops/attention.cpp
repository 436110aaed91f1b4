// Attention's options as the inputs of its node.
#include <einloom/layers.h>

#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "ops/composites.h"

namespace einloom {
namespace {

void check_attention_options(const Call& call, const AttentionOptions& options) {
  for (const Tensor& x :
       {options.offset, options.mask, options.first_keys, options.sinks, options.slopes}) {
    if (x.defined()) call.check(x);
  }
  if (options.offset.defined() && !options.causal) call.fail("an offset needs .causal = true");
  if (options.window && !options.causal) call.fail("a window needs .causal = true");
  if (options.window && *options.window < 1)
    call.fail("the window is {}; it must be 1 or more", *options.window);
  if (options.cap && !(*options.cap > 0 && std::isfinite(*options.cap)))
    call.fail("the cap is {}; it must be finite and above 0", *options.cap);
  if (!(options.dropout >= 0 && options.dropout <= 1))
    call.fail("the dropout is {}; it must be between 0 and 1", options.dropout);
}

/// No tensor if the node needs none. It finds ALiBi's distances itself, but only at the usual
/// offset and without a bias.
Tensor attention_bias(const AttentionOptions& options, const Tensor& offset, std::int64_t queries,
                      std::int64_t keys) {
  Tensor mask = options.mask;
  if (mask.defined() && !is_float(mask.dtype())) {
    mask = options.slopes.defined()
               ? where(mask, negated_distances(offset, queries, keys), -INFINITY)
               : where(mask, 0.0, -INFINITY);
  } else if (!mask.defined() && options.slopes.defined() && options.offset.defined()) {
    mask = negated_distances(offset, queries, keys);
  }
  if (!mask.defined()) return {};
  Shape shape = mask.shape();
  if (shape.size() < 4) shape.insert(shape.begin(), 4 - shape.size(), 1);
  if (shape.back() == 1) shape.back() = keys;
  return expand(mask.as(DType::f32), shape);
}

/// `[n]` as `[1 n]`.
Tensor for_all_examples(const Tensor& x) {
  return x.rank() == 1 ? reshape(x, {1, x.shape()[0]}) : x;
}

Tensor first_visible_keys(const AttentionOptions& options, const Tensor& offset,
                          std::int64_t queries) {
  Tensor given = options.first_keys.defined() ? for_all_examples(options.first_keys) : Tensor();
  if (!options.window) return given;
  // Limited at both ends, so that no sum overflows.
  constexpr std::int64_t largest = std::numeric_limits<std::int32_t>::max();
  const std::int64_t behind = std::min(*options.window - 1, largest);
  Tensor start = minimum(maximum(offset, behind - queries) - behind, largest - queries);
  Tensor first = positions_along(offset, {1, queries}, 1) + start;
  return given.defined() ? maximum(first, given) : first;
}

}  // namespace

Tensor attention(Tensor queries, Tensor keys, Tensor values, const AttentionOptions& options,
                 Here here) {
  const bool has_later_options = options.window || options.first_keys.defined() || options.cap ||
                                 options.sinks.defined() || options.slopes.defined();
  const Call call(queries, "attention", here, keys, values, options.causal, options.offset,
                  options.mask, options.scale,
                  LaterOptions(has_later_options, options.window, options.first_keys, options.cap,
                               options.sinks, options.slopes),
                  LaterOptions(options.dropout != 0, options.dropout));
  check_heads(call, "the queries", queries);
  check_heads(call, "the keys", keys);
  check_heads(call, "the values", values);
  check_attention_options(call, options);

  const std::int64_t query_count = queries.shape()[1];
  const std::int64_t key_count = keys.shape()[1];
  Tensor offset =
      options.offset.defined()
          ? options.offset
          : literal(keys, static_cast<double>(key_count - query_count), {DType::i32, {}});
  std::vector inputs = {queries.as(DType::f32), keys.as(DType::f32), values.as(DType::f32), offset};
  const auto add_input = [&](const Tensor& x) {
    if (x.defined()) inputs.push_back(x);
    return x.defined();
  };
  const auto by_head = [](const Tensor& x) {
    return x.defined() ? for_all_examples(x.as(DType::f32)) : x;
  };
  add_input(attention_bias(options, offset, query_count, key_count));
  const ir::Attention attributes = {
      .scale = options.scale.value_or(1 / std::sqrt(queries.shape()[3])),
      .causal = options.causal,
      .cap = options.cap.value_or(0),
      .has_first_keys = add_input(first_visible_keys(options, offset, query_count)),
      .has_sinks = add_input(by_head(options.sinks)),
      .has_slopes = add_input(by_head(options.slopes))};
  Tensor out = options.dropout > 0 && call.builder().training()
                   ? attention_with_dropout(inputs, attributes, options.dropout)
                   : call.builder().add_all(ir::Op::attention, inputs, attributes)[0];
  return out.as(result_type(call, queries, {keys, values}));
}

}  // namespace einloom

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "ggml_ops/linked.h"
#include "targets/ggml/lowering/arithmetic.h"
#include "targets/ggml/lowering/contraction.h"
#include "targets/ggml/lowering/indexing.h"
#include "targets/ggml/lowering/layers.h"

namespace einloom::ggml_target {
namespace {

Value heads_first(const Value& x) { return permute(x, {0, 2, 1, 3}); }
Value transposed(const Value& x) { return permute(x, {0, 1, 3, 2}); }

ggml_tensor* masked_softmax(ggml_context* context, ggml_tensor* scores, ggml_tensor* mask,
                            ggml_tensor* sinks, float scale) {
  ggml_tensor* result = ggml_soft_max_ext(context, scores, mask, scale, 0);
  ggml_soft_max_add_sinks(result, sinks);
  return result;
}

ggml_tensor* flash_attention(ggml_context* context, ggml_tensor* queries, ggml_tensor* keys,
                             ggml_tensor* values, ggml_tensor* mask, float scale) {
  ggml_tensor* result = ggml_flash_attn_ext(context, queries, keys, values, mask, scale, 0, 0);
  ggml_ops::add_in_f32(*result);
  return result;
}

/// Raises by one step each row of a mask that has nothing above the lowest float, which would
/// otherwise share its weight with the sink. -infinity stays as it is.
Value above_the_sink(const Value& mask) {
  constexpr double step = 0x1p104;
  const Value has_higher = is_positive(sum_of_rows(apply(ggml_relu, mask + FLT_MAX)));
  return mask + !has_higher * step;
}

/// Whether every back end has flash attention for it. For others, a scheduler would use the CPU.
bool is_common_head_size(std::int64_t size) {
  return std::ranges::count(std::array{64, 80, 96, 112, 128, 256}, size) > 0;
}

/// The inputs of an `attention` node, with the heads before the time.
class Heads {
 public:
  Heads(std::span<const Value> inputs, const ir::Attention& attention)
      : queries(heads_first(inputs[0])),
        keys(heads_first(inputs[1])),
        values(heads_first(inputs[2])),
        emitter_(*queries.emitter),
        inputs_(inputs),
        attention_(attention) {}

  /// `[b h t n]` as `[b g (h/g t) n]`, so that keys and values are never repeated.
  Value stacked(const Value& x) const {
    const std::int64_t groups = keys.shape[1];
    return reshape(x, {x.shape[0], groups, x.shape[1] / groups * x.shape[2], x.shape[3]});
  }

  Value unstacked(const Value& x) const {
    return reshape(x, {queries.shape[0], queries.shape[1], queries.shape[2], x.shape[3]});
  }

  /// `[b h t s]`. The lowest float as a sink takes all the weight of a query that sees no key.
  Value probabilities() const {
    const Value scores = unstacked(matmul(stacked(queries), keys));
    ggml_tensor* rows = tensor_of(scores, scores.shape, Need::dense);
    ggml_tensor* added = mask(GGML_TYPE_F32);
    ggml_tensor* sinks = nullptr;
    if (added != nullptr || !emitter_.dialect().is_export()) {
      const Shape heads = {scores.shape[1]};
      sinks = tensor_of(constant(emitter_, -FLT_MAX, heads), heads, Need::dense);
    }
    ggml_tensor* result =
        emitter_.call(masked_softmax, rows, added, sinks, static_cast<float>(attention_.scale));
    return value_of(emitter_, result, scores.shape);
  }

  /// The result in one call. A GPU's kernel rounds the queries and its sums to f16.
  std::optional<Value> fused() const {
    const Dialect& dialect = emitter_.dialect();
    const bool is_half =
        dialect.may_round() && keys.storage() == GGML_TYPE_F16 && values.storage() == GGML_TYPE_F16;
    const bool on_cpu = dialect.is_cpu();
    const bool is_common = keys.shape[3] == values.shape[3] && is_common_head_size(keys.shape[3]);
    const bool suits =
        dialect.is_export() ? is_half || is_common : !has_bias() && (is_half || on_cpu);
    if (!suits) return std::nullopt;
    const auto rows = [](const Value& x) { return tensor_of(x, x.shape, Need::aligned_rows); };
    // A list, whose order of evaluation is fixed. The CPU would sum f16 values in f16.
    const std::array operands = {rows(as_f32(queries)), rows(is_half ? keys : as_f32(keys)),
                                 rows(is_half && !on_cpu ? values : as_f32(values)),
                                 mask(GGML_TYPE_F16)};
    ggml_tensor* result = emitter_.call(flash_attention, operands[0], operands[1], operands[2],
                                        operands[3], static_cast<float>(attention_.scale));
    if (!dialect.supports(result)) return std::nullopt;
    return value_of(emitter_, result, {result->ne[3], result->ne[2], result->ne[1], result->ne[0]});
  }

  const Value queries, keys, values;

 private:
  bool has_bias() const { return inputs_.size() > 4; }

  /// `[t s]`: whether the key lies ahead of the query.
  Value hidden() const {
    const std::int64_t count = queries.shape[2];
    return is_less(reshape(counting(emitter_, 0, count), {count, 1}),
                   counting(emitter_, 0, keys.shape[2]) - as_f32(inputs_[3]));
  }

  /// What is added to the scores, or null.
  ggml_tensor* mask(ggml_type type) const {
    if (!has_bias() && !attention_.causal) return nullptr;
    Shape shape = has_bias() ? inputs_[4].shape : Shape{1, 1, 1, keys.shape[2]};
    shape[2] = queries.shape[2];
    Value added;
    if (!attention_.causal) {
      added = inputs_[4];
    } else if (!has_bias()) {
      added = -hidden() / !hidden();
    } else if (emitter_.dialect().is_export()) {
      added = -hidden() / !hidden() + inputs_[4];
    } else {
      added = select(expand(hidden(), shape), constant(emitter_, -INFINITY, shape),
                     expand(inputs_[4], shape));
    }
    if (has_bias() && !emitter_.dialect().is_export()) added = above_the_sink(added);
    // Not every device repeats f16.
    ggml_tensor* dense = tensor_of(expand(as_f32(added), shape), shape, Need::dense);
    return tensor_of(stored_as(value_of(emitter_, dense, shape), type), shape, Need::dense);
  }

  Emitter& emitter_;
  std::span<const Value> inputs_;
  ir::Attention attention_;
};

}  // namespace

Value attention(std::span<const Value> inputs, const ir::Attention& attention, bool has_gradient) {
  const Heads heads(inputs, attention);
  if (auto fused = has_gradient ? std::nullopt : heads.fused()) return *fused;
  const Value weights = heads.stacked(heads.probabilities());
  return heads_first(heads.unstacked(matmul(weights, transposed(heads.values))));
}

std::vector<Value> attention_gradient(std::span<const Value> inputs,
                                      const ir::Attention& attention) {
  const Heads heads(inputs.subspan(3), attention);
  const Value out_gradient = heads.stacked(heads_first(inputs[2]));
  const Value weights = heads.stacked(heads.probabilities());
  const Value expected = heads.stacked(heads_first(sum_of_rows(inputs[2] * inputs[0])));
  const Value scores = (matmul(out_gradient, heads.values) - expected) * weights * attention.scale;
  return {heads_first(heads.unstacked(matmul(scores, transposed(heads.keys)))),
          heads_first(matmul(transposed(scores), transposed(heads.stacked(heads.queries)))),
          heads_first(matmul(transposed(weights), transposed(out_gradient)))};
}

}  // namespace einloom::ggml_target

// Matrix products, and attention with the softmax that it shares with SOFT_MAX.
#include <cmath>

#include "lift/layers.h"
#include "lift/rule.h"

namespace einloom::lift {
namespace {

/// `rows[b h m k]` times `shared[c g n k]`, giving `[b h m n]`. Each shared matrix serves
/// neighbouring matrices of `rows`, which are stacked so that it is never repeated.
Tensor grouped_product(const Operands& x, Tensor rows, Tensor shared) {
  const Shape& all = rows.shape();
  const Shape& few = shared.shape();
  const std::int64_t outer = x.quotient(all[0], few[0]);
  const std::int64_t inner = x.quotient(all[1], few[1]);
  if (few[0] * few[1] == 1) return linear(rows, reshape(shared, {few[2], few[3]}));
  if (outer * inner == 1) return matmul(rows, shared);
  const auto regrouped = [&](Tensor t, const Shape& shape) {
    t = reshape(t, shape);
    return outer == 1 ? t : permute(t, {0, 2, 1, 3, 4});
  };
  Tensor stacked = reshape(regrouped(rows, {few[0], outer, few[1], inner * all[2], all[3]}),
                           {few[0], few[1], outer * inner * all[2], all[3]});
  Tensor product =
      regrouped(matmul(stacked, shared), {few[0], few[1], outer, inner * all[2], few[2]});
  return reshape(product, {all[0], all[1], all[2], few[2]});
}

// experts[1 e n k], rows[1 t r k] and indices[1 1 t u] give [1 t u n].
Tensor expert_product(const Operands& x) {
  const Shape& experts = x[0].shape();
  const std::int64_t tokens = x.indices(2).shape()[2];
  const std::int64_t used = x[2].shape()[3];
  x.require(x[1].shape()[1] == tokens && x[1].shape()[3] == experts[3], "rows for each token");
  Tensor rows =
      reshape(x.tiled(x[1], {1, tokens, used, experts[3]}), {tokens, used, 1, experts[3]});
  return rows_by_id(x, [&](Tensor ids) {
    Tensor chosen =
        take(reshape(x[0], {experts[1], experts[2], experts[3]}), reshape(ids, {tokens, used}));
    return reshape(matmul(rows, chosen), {1, tokens, used, experts[2]});
  });
}

Tensor masked(const Operands& x, Tensor scores, std::size_t source) {
  return x.has(source) ? scores + score_bias(x, source, scores.shape()) : scores;
}

/// The softmax of `scores`, in which each head's sink, if `source` has them, takes a share.
Tensor weights(const Operands& x, Tensor scores, std::size_t source) {
  if (!x.has(source)) return softmax(scores);
  const Shape& shape = scores.shape();
  Tensor sinks = expand(reshape(x[source], {1, shape[1], 1, 1}), {shape[0], shape[1], shape[2], 1});
  return slice(softmax(cat({scores, sinks}, 3)), 3, {0, shape[3]});
}

/// The keys or values in `source`. Each sequence may pick its own from one list `[1 g rows d]`.
Tensor attended(const Operands& x, std::size_t source) {
  if (!x.has(5)) return x[source];
  const Shape& all = x[source].shape();
  Tensor rows = reshape(x.indices(5), {x[0].shape()[0], x[5].shape()[3]});
  return permute(take(reshape(x[source], {all[1], all[2], all[3]}), rows, 1, unchecked),
                 {1, 0, 2, 3});
}

// q[b h t d], k[b g s d] and v[b g s e] give [b t h e].
Tensor flash_attention(const Operands& x) {
  Tensor scores = grouped_product(x, x[0], attended(x, 1)) * x.real(0);
  if (const double cap = x.real(2); cap != 0) scores = cap * tanh(scores / cap);
  scores = masked(x, scores, 3);
  // A query that sees no key gives zeros.
  Tensor blind = max(scores, 3, {.keepdims = true}) == -INFINITY;
  Tensor shares = weights(x, where(blind, 0, scores), 4);
  return permute(where(blind, 0, grouped_product(x, shares, transposed(attended(x, 2)))),
                 {0, 2, 1, 3});
}

// q[b t h d], k[b s 1 d], weights[b 1 t h] and a mask give [b 1 t s].
Tensor index_scores(const Operands& x) {
  const Shape& queries = x[0].shape();
  const std::int64_t keys = x[1].shape()[1];
  const Shape scores = {queries[0], 1, queries[1], keys};
  x.require(x[2].shape() == Shape{queries[0], 1, queries[1], queries[2]} &&
                x[3].shape() == Shape{x[3].shape()[0], 1, queries[1], keys},
            "a weight for each head, and a mask for each key");
  Tensor products = matmul(reshape(x[0], {queries[0], queries[1] * queries[2], queries[3]}),
                           reshape(x[1], {queries[0], keys, queries[3]}));
  Tensor weighted = reshape(relu(products), {queries[0], queries[1], queries[2], keys}) *
                    reshape(x[2], {queries[0], queries[1], queries[2], 1});
  return reshape(sum(weighted, 2), scores) + x.tiled(x[3], scores);
}

constexpr Rule product_table[] = {
    {"MUL_MAT", [](const Operands& x) { return grouped_product(x, x[1], x[0]); }},
    {"MUL_MAT_ID", expert_product},
    {"OUT_PROD",
     [](const Operands& x) { return grouped_product(x, transposed(x[1]), transposed(x[0])); }},
    {"SOFT_MAX", [](const Operands& x) { return weights(x, masked(x, x[0] * x.real(0), 1), 2); }},
    {"FLASH_ATTN_EXT", flash_attention},
    {"LIGHTNING_INDEXER", index_scores},
};

}  // namespace

Tensor rows_by_id(const Operands& x, const std::function<Tensor(Tensor)>& rows) {
  if (!x.may_skip(2)) return rows(x[2]);
  const Shape& shape = x[2].shape();
  Tensor skipped = x[2] == -1;
  return where(reshape(skipped, {1, shape[2], shape[3], 1}), 0, rows(where(skipped, 0, x[2])));
}

Tensor alibi_slopes(const Operands& x, std::int64_t heads, double largest_bias) {
  const auto even = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  Tensor head = x.counting(heads, 1).as(DType::f32);
  Tensor rank = where(head < even, head + 1, head - even + 0.5);
  return pow(2.0, rank * (-largest_bias / static_cast<double>(even)));
}

// The mask may have spare rows.
Tensor score_mask(const Operands& x, std::size_t source, const Shape& scores) {
  x.require(x[source].shape()[3] == scores[3] && x[source].shape()[2] >= scores[2],
            "a mask that covers the scores");
  return x.broadcastable(slice(x[source], 2, {0, scores[2]}), scores);
}

Tensor score_bias(const Operands& x, std::size_t source, const Shape& scores) {
  Tensor mask = score_mask(x, source, scores);
  return x.real(1) > 0 ? mask * alibi_slopes(x, scores[1], x.real(1)) : mask;
}

std::span<const Rule> product_rules() { return product_table; }

}  // namespace einloom::lift

#include "cuda/cases.h"

#include <einloom/notation.h>

#include "ops/primitives.h"

namespace einloom::testing {
namespace {

/// For rows of examples of `length` tokens, of which the first is shorter in each further row.
Tensor packed_starts(const Tensor& x, std::int64_t length) {
  const Shape shape = {x.size(0), x.size(1)};
  const Tensor shift = 3 * positions_along(x, shape, 0);
  return floor_divide(positions_along(x, shape, 1) + shift, length) * length - shift;
}

template <std::int64_t length>
Case packed_attention(const char* name) {
  return {name, {reals({2, 70, 4, 16}, -1, 1), reals({2, 70, 2, 48}, -1, 1)}, [](In x) {
            return attention(x[0], slice(x[1], 3, {0, 16}), slice(x[1], 3, {16, 48}),
                             {.causal = true, .first_keys = packed_starts(x[0], length)});
          }};
}

}  // namespace

const Cases& kernel_cases() {
  static const Cases all = {
      {"rows of several warps",
       {reals({5, 768}), reals({768})},
       [](In x) { return rms_norm(x[0], x[1]); }},
      {"rows with totals of many strips",
       {reals({333, 72}), reals({72}), reals({72})},
       [](In x) { return layer_norm(x[0], x[1], x[2]); }},
      {"rows too long for registers",
       {reals({2, 4099}), reals({4099})},
       [](In x) { return layer_norm(x[0], x[1]); }},
      {"a total of everything", {positives({3, 23333})}, [](In x) { return sum(x[0] * x[0]); }},
      {"totals of very long rows",
       {positives({2, 65600})},
       [](In x) { return Outputs{sum("a [b]", x[0]), sum("a [b]", sqrt(x[0]))}; }},
      {"totals of a middle axis",
       {reals({40, 3, 50})},
       [](In x) { return Outputs{sum("[a] b [c]", exp(x[0])), sum("a [b] c", x[0])}; }},
      {"totals between kept axes",
       {distinct({3, 45, 6})},
       [](In x) { return Outputs{max("a [b] c", x[0]), sum("a [b] c", exp(x[0]))}; }},
      {"integer totals of many strips",
       {integers({1500, 5})},
       [](In x) { return Outputs{sum("[a] b", x[0]), min("[a] b", x[0])}; }},
      {"vectors out of step",
       {reals({6, 17})},
       [](In x) { return x[0][{Slice{}, Slice{1, 17}}] * flip(x[0], 1)[{Slice{}, Slice{0, 16}}]; }},
      {"many picks of few rows",
       {reals({7, 12}), integers({700}, -1, 7)},
       [](In x) { return embedding(x[1], x[0], lenient); }},
      {"products of a batch that is no run",
       {reals({3, 2, 5, 4}), reals({2, 3, 6, 4})},
       [](In x) { return dot("a b m [k], b a n [k] -> a b m n", x[0], flip(x[1], 1)); }},
      {"a product with a bias",
       {reals({5, 16}), reals({8, 16}), reals({8})},
       [](In x) { return dot("m [k], n [k] -> m n", x[0], x[1]) + x[2]; }},
      {"a product with a residual",
       {reals({2, 5, 7}), reals({2, 3, 7}), reals({2, 5, 3})},
       [](In x) { return x[2] + dot("b m [k], b n [k] -> b m n", x[0], x[1]); }},
      {"products of a batch that cuBLASLt does not take whole",
       {reals({65537, 2, 2}).fixed(), reals({65537, 1, 2}).fixed(), reals({65537, 2, 1}).fixed()},
       [](In x) { return x[2] + dot("b m [k], b n [k] -> b m n", x[0], x[1]); }},
      {"experts of several tiles each way",
       {reals({70, 1, 66}), reals({2, 65, 66}), integers({70, 3}, -1, 2)},
       [](In x) { return expert_linear(x[0], x[1], x[2], lenient); }},
      {"a recurrence whose state takes several blocks",
       {reals({1, 5, 1, 130}, -0.2, 0.2), reals({1, 5, 2, 50}), reals({1, 5, 2, 130}, 0.5, 1)},
       [](In x) {
         return linear_recurrence(x[0], -x[0], x[1], {.decay = x[2], .probe = x[0], .erase = x[0]})
             .outputs;
       }},
      {"a recurrence with rates in several blocks",
       {reals({1, 3, 1, 260}, -0.2, 0.2), reals({1, 3, 1, 25}), positives({1, 3, 1, 1}),
        reals({1, 260}, -1, 0)},
       [](In x) {
         return linear_recurrence(x[0], x[0], x[1], {.decay = x[2], .rates = x[3]}).outputs;
       }},
      packed_attention<32>("attention that skips tiles before its first keys"),
      {"attention with the widest heads",
       {reals({1, 40, 2, 128}, -1, 1), reals({1, 40, 1, 128}, -1, 1), reals({1, 40, 1, 128})},
       [](In x) { return attention(x[0], x[1], x[2], {.causal = true}); }},
  };
  return all;
}

const Cases& precision_cases() {
  static const Cases all = {
      {"a product that is an output and an operand",
       {reals({9, 16}), reals({16, 16})},
       [](In x) {
         Tensor y = dot("m [k], n [k] -> m n", x[0], x[1]);
         return Outputs{y, dot("m [k], n [k] -> m n", y, x[1])};
       }},
      {"a product with a bias",
       {reals({5, 16}), reals({8, 16}), reals({8})},
       [](In x) { return dot("m [k], n [k] -> m n", x[0], x[1]) + x[2]; }},
      {"a product of joined and gathered rows",
       {reals({3, 8}), reals({5, 8}), integers({4}, 0, 4)},
       [](In x) {
         return dot("m [k], n [k] -> m n", cat({x[0], exp(x[1])}, 0), embedding(x[2], x[1]));
       }},
      {"a convolution in groups, pooled",
       {reals({2, 4, 9, 8}), reals({6, 2, 3, 3}), reals({6})},
       [](In x) {
         return average_pool(convolution(x[0], x[1], x[2], {.padding = 1, .groups = 2}), 2);
       }},
      {"attention that suits cuDNN",
       {reals({2, 70, 4, 16}, -1, 1), reals({2, 70, 2, 16}, -1, 1), reals({2, 70, 2, 8})},
       [](In x) { return attention(x[0], x[1], x[2], {.causal = true}); }},
      packed_attention<23>("attention to packed examples"),
      packed_attention<2>("attention to more examples than cuDNN has room for"),
      {"attention within a window",
       {reals({1, 70, 2, 16}, -1, 1), reals({1, 70, 1, 16}, -1, 1), reals({1, 70, 1, 16})},
       [](In x) { return attention(x[0], x[1], x[2], {.causal = true, .window = 20}); }},
      {"experts and a recurrence between products",
       {reals({1, 9, 8}, -0.5, 0.5), reals({8, 8}, -0.5, 0.5), reals({3, 8, 8}),
        integers({1, 9, 2}, 0, 2)},
       [](In x) {
         const auto project = [&](const Tensor& y) {
           return dot("... [k], n [k] -> ... n", y, x[1]);
         };
         const Tensor rows = reshape(project(x[0]), {1, 9, 1, 8});
         const Tensor routed = project(expert_linear(rows, x[2], x[3]));
         return project(linear_recurrence(rows, project(rows), routed).outputs);
       }},
      {"attention of ragged sizes with a bias",
       {reals({1, 35, 2, 5}, -1, 1), reals({1, 70, 1, 5}, -1, 1), reals({1, 70, 1, 9}),
        reals({35, 70}).fixed()},
       [](In x) { return attention(x[0], x[1], x[2], {.causal = true, .mask = x[3]}); }},
  };
  return all;
}

}  // namespace einloom::testing

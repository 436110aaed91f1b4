#include "cuda/cases.h"

#include <einloom/notation.h>

namespace einloom::testing {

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
      {"attention of ragged sizes with a bias",
       {reals({1, 35, 2, 5}, -1, 1), reals({1, 70, 1, 5}, -1, 1), reals({1, 70, 1, 9}),
        reals({35, 70}).fixed()},
       [](In x) { return attention(x[0], x[1], x[2], {.causal = true, .mask = x[3]}); }},
  };
  return all;
}

}  // namespace einloom::testing

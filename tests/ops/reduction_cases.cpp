// Cases of the reductions and of softmax.
#include <cmath>

#include "ops/cases.h"

namespace einloom::testing {
namespace {

/// A reduction of `x[a b c]` over leading, middle, trailing, separate and all axes.
Outputs over_each(Tensor (*reduction)(Tensor, const Axes&, ReduceOptions, Here), Tensor x) {
  const Here here = Here::current();
  return {reduction(x, 0, {}, here), reduction(x, 1, {.keepdims = true}, here),
          reduction(x, -1, {}, here), reduction(x, {2, 0}, {}, here),
          reduction(x, all_axes, {}, here)};
}

}  // namespace

Cases reduction_cases() {
  return {
      {"sums of squares beside their other uses",
       {reals({3, 1031})},
       [](In x) {
         const Tensor kept = where(x[0] * x[0] < 1, x[0], 0);
         return Outputs{sum(x[0] * x[0]), sum(kept * kept, 1), 0.5 * x[0] + 0.25 * kept * kept};
       }},
      {"sum", {reals({5, 7, 19}, -1, 2)}, [](In x) { return over_each(sum, x[0]); }},
      {"prod", {reals({3, 4, 5}, 0.7, 1.3)}, [](In x) { return over_each(prod, x[0]); }},
      {"mean", {reals({5, 7, 19}, -1, 2)}, [](In x) { return over_each(mean, x[0]); }},
      {"var", {reals({5, 7, 19})}, [](In x) { return over_each(var, x[0]); }},
      {"stddev", {reals({5, 7, 19})}, [](In x) { return over_each(stddev, x[0]); }},
      {"min", {distinct({5, 7, 19})}, [](In x) { return over_each(min, x[0]); }},
      {"max", {distinct({5, 7, 19})}, [](In x) { return over_each(max, x[0]); }},
      {"logsumexp", {reals({5, 7, 19}, -9, 9)}, [](In x) { return over_each(logsumexp, x[0]); }},
      {"argmax", {distinct({5, 7, 19}).fixed()}, [](In x) { return over_each(argmax, x[0]); }},
      {"argmin", {distinct({5, 7, 19}).fixed()}, [](In x) { return over_each(argmin, x[0]); }},
      {"all", {integers({5, 7, 19}, 0, 12)}, [](In x) { return over_each(all, x[0]); }},
      {"any", {integers({5, 7, 19}, 0, 12)}, [](In x) { return over_each(any, x[0] == 0); }},
      {"sum of i32", {integers({5, 7, 19}, -2e9, 2e9)}, [](In x) { return over_each(sum, x[0]); }},
      {"sum of bool", {flags({5, 7, 19})}, [](In x) { return over_each(sum, x[0]); }},
      {"prod of i32",
       {integers({3, 4, 5}, 1, 5)},
       [](In x) { return over_each(prod, 2 * x[0] - 5); }},
      {"mean of i32", {integers({5, 7, 19}, 0, 9)}, [](In x) { return over_each(mean, x[0]); }},
      {"min of i32", {integers({5, 7, 19}, -2e9, 2e9)}, [](In x) { return over_each(min, x[0]); }},
      {"max of bool", {flags({2, 3, 2})}, [](In x) { return over_each(max, x[0]); }},
      {"argmax of i32 with ties",
       {integers({5, 7, 19}, -3, 3)},
       [](In x) { return over_each(argmax, x[0]); }},
      {"argmin of f32 with ties",
       {integers({5, 7, 70}, -3, 3)},
       [](In x) { return over_each(argmin, x[0] * 0.5); }},
      {"sum of f16", {reals({5, 700}, 0, 2).as(DType::f16)}, [](In x) { return sum(x[0], 1); }},
      {"mean of bf16", {reals({700, 5}, 0, 2).as(DType::bf16)}, [](In x) { return mean(x[0], 0); }},
      {"max of f16", {distinct({5, 37}).as(DType::f16)}, [](In x) { return max(x[0], 1); }},
      {"prod with zeros", {reals({19, 4})}, [](In x) { return prod(relu(x[0] + 1), 1); }},
      {"var far from zero", {reals({3, 257}, 9, 11)}, [](In x) { return var(x[0], 1); }},

      {"sum at rank 0",
       {reals({})},
       [](In x) { return Outputs{sum(x[0]), max(x[0]), logsumexp(x[0]), argmax(x[0])}; }},
      {"sum over no axis", {reals({3, 4})}, [](In x) { return sum(x[0], std::vector<int>{}); }},
      {"sum over axes of size 1", {reals({1, 9, 1})}, [](In x) { return sum(x[0], {0, 2}); }},
      {"sum over an empty axis",
       {reals({3, 0, 2})},
       [](In x) {
         return Outputs{sum(x[0], 1), prod(x[0], 1), all(x[0], 1), any(x[0], 1), sum(x[0], 0)};
       }},
      {"sum of alternate axes at rank 7",
       {reals({2, 3, 2, 3, 2, 3, 5})},
       [](In x) { return Outputs{sum(x[0], {0, 2, 4, 6}), sum(x[0], {1, 3, 5})}; }},
      {"sum of a view",
       {reals({9, 6, 35})},
       [](In x) { return sum(flip(permute(slice(x[0], 2, {1, {}, 2}), {2, 0, 1}), 1), {0, 2}); }},
      {"sum of an expansion",
       {reals({5, 1})},
       [](In x) { return Outputs{sum(expand(x[0], {5, 37}), 1), max(expand(x[0], {5, 37}), 0)}; }},
      {"sum of a product",
       {reals({5, 1, 37}), reals({7, 37})},
       [](In x) { return sum(x[0] * x[1], -1); }},
      {"sum of a sum", {reals({5, 7, 19})}, [](In x) { return sum(tanh(sum(x[0], 2)), 0); }},
      {"rows and columns of one value",
       {reals({19, 19})},
       [](In x) {
         Tensor y = exp(x[0]);
         return y / sum(y, 0) - max(y, 1, {.keepdims = true});
       }},
      {"row sums broadcast along columns",
       {reals({19, 19})},
       [](In x) { return x[0] * sum(x[0], 1); }},
      {"large sum of all",
       {reals({150001}, 0, 2)},
       [](In x) { return Outputs{sum(x[0]), var(x[0])}; }},
      {"large sum of rows", {reals({401, 263})}, [](In x) { return sum(x[0] * x[0], 1); }},
      {"large sum of columns", {reals({401, 263})}, [](In x) { return sum(x[0], 0); }},
      {"large sum of a few long columns",
       {reals({40001, 3}, 0, 2)},
       [](In x) { return sum(x[0], 0); }},
      {"large sum of short rows", {reals({40001, 3})}, [](In x) { return sum(x[0], 1); }},
      {"large sum around channels",
       {reals({9, 13, 31, 29})},
       [](In x) { return sum(x[0], {0, 2, 3}); }},
      {"large max of a middle axis", {distinct({7, 501, 33})}, [](In x) { return max(x[0], 1); }},
      {"large argmax",
       {distinct({3, 40001}).fixed()},
       [](In x) { return Outputs{argmax(x[0], 1), argmin(x[0]), max(x[0]), argmax(x[0], 0)}; }},

      {"softmax", {reals({5, 37}, -9, 9)}, [](In x) { return softmax(x[0]); }},
      {"softmax over a middle axis", {reals({2, 37, 5})}, [](In x) { return softmax(x[0], 1); }},
      {"softmax over two axes", {reals({3, 5, 7})}, [](In x) { return softmax(x[0], {2, 0}); }},
      {"softmax of one element", {reals({5, 1})}, [](In x) { return softmax(x[0]); }},
      {"softmax of no elements",
       {reals({5, 0})},
       [](In x) { return Outputs{softmax(x[0]), softmax(x[0], 0), logsumexp(x[0], 1)}; }},
      {"softmax far from zero", {reals({5, 17}, 1000, 1004)}, [](In x) { return softmax(x[0]); }},
      {"softmax with hidden elements",
       {reals({5, 17}), integers({17}, 0, 2)},
       [](In x) { return softmax(where(x[1], x[0], -INFINITY)); }},
      {"softmax of f16", {reals({5, 37}).as(DType::f16)}, [](In x) { return softmax(x[0]); }},
      {"softmax of long rows", {reals({2, 50257}, -9, 9)}, [](In x) { return softmax(x[0]); }},
      {"softmax of many rows", {reals({10007, 10})}, [](In x) { return softmax(x[0]); }},
      {"log_softmax", {reals({5, 37}, -90, 90)}, [](In x) { return log_softmax(x[0]); }},
      {"log_softmax over the first axis",
       {reals({37, 5})},
       [](In x) { return log_softmax(x[0], 0); }},
      {"log_softmax of long rows", {reals({3, 9001})}, [](In x) { return log_softmax(x[0]); }},
      {"logsumexp of long rows",
       {reals({3, 9001}, -9, 9)},
       [](In x) { return logsumexp(x[0], 1); }},

      {"cumsum",
       {reals({3, 1, 37})},
       [](In x) { return Outputs{cumsum(x[0], 0), cumsum(x[0], 1), cumsum(x[0], -1)}; }},
      {"cumsum of a long row and a repeated one",
       {positives({2, 1500}), reals({3, 1})},
       [](In x) { return Outputs{cumsum(x[0], 1), cumsum(expand(x[1], {2, 3, 9}), 2)}; }},
      {"cumsum of integers and bool",
       {integers({2, 9}, -1e9, 1e9), flags({9, 2})},
       [](In x) { return Outputs{cumsum(x[0], 1), cumsum(x[1], 0)}; }},
      {"cumsum of no elements",
       {reals({3, 0})},
       [](In x) { return Outputs{cumsum(x[0], 0), cumsum(x[0], 1)}; }},
  };
}

}  // namespace einloom::testing

// Special values, ties and empty axes in reductions, sorting and indexing.
#include "ops/known_values.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

using Reduction = ScatterOptions::Reduction;

Array edge_rows() { return f32({1, nan, nan, 0, 1, inf, inf, -inf, 1, -inf, -inf, -inf}, {4, 3}); }

}  // namespace

std::vector<Known> known_reductions() {
  return {
      {"sum and prod",
       {edge_rows()},
       [](In x) -> Outputs { return {sum(x[0], 1), prod(x[0], 1), mean(x[0], 1)}; },
       {f32({nan, inf, nan, -inf}), f32({nan, nan, -inf, -inf}), f32({nan, inf, nan, -inf})}},
      {"min and max",
       {edge_rows()},
       [](In x) -> Outputs { return {min(x[0], 1), max(x[0], 1), max(x[0], 0), min(x[0])}; },
       {f32({nan, 0, -inf, -inf}), f32({nan, inf, inf, -inf}), f32({inf, nan, nan}),
        f32({nan}, {})}},
      {"argmin and argmax",
       {edge_rows()},
       [](In x) -> Outputs { return {argmin(x[0], 1), argmax(x[0], 1), argmax(x[0], {1, 0})}; },
       {i32({1, 0, 1, 0}), i32({1, 2, 0, 0}), i32({4}, {})}},
      {"var",
       {edge_rows()},
       [](In x) -> Outputs { return {var(x[0], 1), stddev(x[0], 1)}; },
       {f32({nan, nan, nan, nan}), f32({nan, nan, nan, nan})}},
      {"all and any",
       {edge_rows()},
       [](In x) -> Outputs { return {all(x[0], 1), any(x[0], 1)}; },
       {bools({1, 0, 1, 1}), bools({1, 1, 1, 1})}},
      {"logsumexp",
       {edge_rows()},
       [](In x) -> Outputs { return {logsumexp(x[0], 1)}; },
       {f32({nan, inf, inf, -inf})}},
      {"softmax of undefined rows",
       {edge_rows()},
       [](In x) -> Outputs { return {softmax(x[0]), log_softmax(x[0])}; },
       {f32(std::vector(12, nan), {4, 3}), f32(std::vector(12, nan), {4, 3})}},
      {"softmax of extremes",
       {f32({-inf, 1e30, 1e30, -1e30})},
       [](In x) -> Outputs { return {softmax(x[0]), log_softmax(x[0]), logsumexp(x[0])}; },
       {f32({0, 0.5, 0.5, 0}), f32({-inf, -0.69314718, -0.69314718, -2e30}), f32({1e30}, {})}},
      {"NaN in a long row",
       {f32({1})},
       [](In x) -> Outputs {
         Tensor row = pad(pad(x[0], {{70, 0}}, 2), {{0, 1}}, nan);
         row = pad(row, {{0, 61}}, 3);
         return {max(row), min(row), argmax(row), argmin(row)};
       },
       {f32({nan}, {}), f32({nan}, {}), i32({71}, {}), i32({71}, {})}},
      {"var divides by the count",
       {f32({1, 3})},
       [](In x) -> Outputs { return {var(x[0]), stddev(x[0])}; },
       {f32({1}, {}), f32({1}, {})}},
      {"i32 reductions",
       {i32({i32_max, i32_min, i32_max, 2})},
       [](In x) -> Outputs {
         return {sum(x[0]), prod(x[0]), min(x[0]), argmin(x[0]), argmax(x[0])};
       },
       {i32({i32_min}, {}), i32({0}, {}), i32({i32_min}, {}), i32({1}, {}), i32({0}, {})}},
      {"half accumulates in f32",
       {f16({2048, 1, 1}), bf16({256, 1, 1})},
       [](In x) -> Outputs {
         return {sum(x[0], 0, {true}), sum(x[1], 0, {true}), mean(x[0] * 0 + 60000, 0, {true})};
       },
       {f16({2050}), bf16({258}), f16({60000})}},
      {"empty axes",
       {f32({}, {1, 0})},
       [](In x) -> Outputs {
         return {sum(x[0], 1),       prod(x[0], 1), mean(x[0], 1), var(x[0], 1),
                 logsumexp(x[0], 1), all(x[0], 1),  any(x[0], 1)};
       },
       {f32({0}), f32({1}), f32({nan}), f32({nan}), f32({-inf}), bools({1}), bools({0})}},
      {"gradients of tied extremes",
       {f32({3, 1, 3, 1, 1, 1})},
       [](In x) -> Outputs { return {slope(max(x[0]), x[0]), slope(min(x[0]), x[0])}; },
       {f32({0.5, 0, 0.5, 0, 0, 0}), f32({0, 0.25, 0, 0.25, 0.25, 0.25})}},
      {"gradient of stddev of a constant",
       {f32({2, 2, 1, 3}, {2, 2})},
       [](In x) -> Outputs { return {stddev(x[0], 1), slope(stddev(x[0], 1), x[0])}; },
       {f32({0, 1}), f32({0, 0, -0.5, 0.5}, {2, 2})}},
      {"gradient of logsumexp of extremes",
       {f32({1e30, 1e30, -inf, 0, -inf, -inf}, {3, 2})},
       [](In x) -> Outputs { return {slope(logsumexp(x[0], 1), x[0])}; },
       {f32({0.5, 0.5, 0, 1, 0, 0}, {3, 2})}},
      {"gradient of prod at zeros",
       {f32({2, 0, 3, 0, 5, 0}, {2, 3})},
       [](In x) -> Outputs { return {slope(prod(x[0], 1), x[0])}; },
       {f32({0, 6, 0, 0, 0, 0}, {2, 3})}},

      {"sort",
       {f32({nan, 1, -inf, 0, nan, 1, -0.0, inf})},
       [](In x) -> Outputs {
         return {sort(x[0]).indices, sort(x[0], 0, {.descending = true}).indices,
                 top_k(x[0], 4).values};
       },
       {i32({2, 3, 6, 1, 5, 7, 0, 4}), i32({0, 4, 7, 1, 5, 3, 6, 2}), f32({nan, nan, inf, 1})}},
      {"sort of i32",
       {i32({i32_max, i32_min, i32_max - 1})},
       [](In x) -> Outputs { return {sort(x[0]).indices, top_k(x[0], 3).indices}; },
       {i32({1, 2, 0}), i32({0, 2, 1})}},
      {"gradient of top_k at a tie",
       {f32({1, 2, 2})},
       [](In x) -> Outputs { return {slope(top_k(x[0], 1).values, x[0])}; },
       {f32({0, 1, 0})}},

      {"ignored indices out of range",
       {f32({inf, 2, nan}), i32({-1, 3, i32_min, i32_max, 1})},
       [](In x) -> Outputs {
         return {take(x[0], x[1], 0, lenient), scatter(x[0], x[1], 7, 0, lenient),
                 scatter_reduce(x[0], x[1], 7, 0, {.ignore_out_of_range = true}),
                 slope(take(x[0], x[1], 0, lenient), x[0])};
       },
       {f32({0, 0, 0, 0, 2}), f32({inf, 7, nan}), f32({inf, 9, nan}), f32({0, 1, 0})}},
      {"the later update wins",
       {f32({1, 2}), i32({0, 0, 0}), f32({nan, inf, 5})},
       [](In x) -> Outputs {
         Tensor y = scatter(x[0], x[1], x[2], 0);
         return {y, slope(y, x[0]), slope(y, x[2])};
       },
       {f32({5, 2}), f32({0, 1}), f32({0, 0, 1})}},
      {"updates take the type of x",
       {i32({1, 2}), i32({0}), f32({7.9})},
       [](In x) -> Outputs { return {scatter(x[0], x[1], x[2], 0)}; },
       {i32({7, 2})}},
      {"scatter_reduce of NaN",
       {f32({1, nan, nan}), i32({0, 0, 1}), f32({nan, 2, 3})},
       [](In x) -> Outputs {
         return {scatter_reduce(x[0], x[1], x[2], 0, {Reduction::max}),
                 scatter_reduce(x[0], x[1], x[2], 0, {Reduction::min, false})};
       },
       {f32({nan, nan, nan}), f32({nan, 3, nan})}},
      {"gradient of scatter_reduce at a tie",
       {f32({2}), i32({0, 0}), f32({2, 1})},
       [](In x) -> Outputs {
         Tensor y = scatter_reduce(x[0], x[1], x[2], 0, {Reduction::max});
         return {slope(y, x[0]), slope(y, x[2])};
       },
       {f32({0.5}), f32({0.5, 0})}},
  };
}

}  // namespace einloom::testing

// Cases of gathers, scatters and sorting. Most indices repeat, and some are out of range.
#include "ops/cases.h"

namespace einloom::testing {
namespace {

using Reduction = ScatterOptions::Reduction;

Outputs merged(In x, int axis, Reduction reduction) {
  return {
      scatter_reduce(x[0], x[1], x[2], axis, {.reduction = reduction, .ignore_out_of_range = true}),
      scatter_reduce(x[0], x[1], x[2], axis,
                     {.reduction = reduction, .include_old = false, .ignore_out_of_range = true})};
}

Outputs both(const Sorted& sorted) { return {sorted.values, sorted.indices}; }

}  // namespace

Cases indexing_cases() {
  return {
      {"take rows",
       {reals({7, 17}), integers({3, 5}, -1, 7)},
       [](In x) { return take(x[0], x[1], 0, lenient); }},
      {"take along a middle axis",
       {reals({3, 7, 5}), integers({9}, -1, 7)},
       [](In x) { return take(x[0], x[1], 1, lenient); }},
      {"take columns",
       {reals({5, 7}), integers({19}, -1, 7)},
       [](In x) { return take(x[0], x[1], -1, lenient); }},
      {"take at an index of rank 0",
       {reals({7, 3}), integers({}, 0, 6)},
       [](In x) { return x[0][x[1]]; }},
      {"take by two subscripts",
       {reals({7, 5, 2}), integers({3}, 0, 6), integers({4}, 0, 4)},
       [](In x) { return x[0][{x[1], x[2]}]; }},
      {"take from a view by computed indices",
       {reals({5, 7}), integers({9}, 0, 3)},
       [](In x) { return take(permute(exp(x[0]), {1, 0}), flip(x[1], 0) * 2); }},
      {"take with no indices",
       {reals({7, 3}), integers({0})},
       [](In x) { return take(x[0], x[1]); }},
      {"take from no rows",
       {reals({0, 3}), integers({4}, -1, 1)},
       [](In x) { return take(x[0], x[1], 0, lenient); }},
      {"take f16",
       {reals({7, 17}).as(DType::f16), integers({9}, -1, 7)},
       [](In x) { return take(x[0], x[1], 0, lenient); }},
      {"take bf16",
       {reals({7, 17}).as(DType::bf16), integers({9}, -1, 7)},
       [](In x) { return take(x[0], x[1], 0, lenient); }},
      {"take i32 and bool",
       {integers({7, 3}, -2e9, 2e9), flags({7, 3}), integers({9}, -1, 7)},
       [](In x) { return Outputs{take(x[0], x[2], 0, lenient), take(x[1], x[2], 0, lenient)}; }},
      {"embedding",
       {integers({2, 9}, 0, 10), reals({11, 33})},
       [](In x) { return embedding(x[0], x[1]); }},
      {"large embedding",
       {integers({9, 171}, 0, 256), reals({257, 67})},
       [](In x) { return embedding(x[0], x[1]); }},
      {"gather along the last axis",
       {reals({5, 7}), integers({5, 19}, -1, 7)},
       [](In x) { return gather(x[0], x[1], 1, lenient); }},
      {"gather along the first axis",
       {reals({7, 3, 5}), integers({4, 3, 5}, -1, 7)},
       [](In x) { return gather(x[0], x[1], 0, lenient); }},
      {"gather with broadcast indices",
       {reals({2, 3, 7, 4, 5}), integers({1, 3, 6, 4, 1}, -1, 7)},
       [](In x) { return gather(x[0], x[1], 2, lenient); }},
      {"large gather",
       {reals({311, 97}), integers({311, 331}, -1, 97)},
       [](In x) { return gather(x[0], x[1], -1, lenient); }},

      {"scatter along the last axis",
       {reals({5, 7}), integers({5, 9}, -1, 7), reals({5, 9})},
       [](In x) { return scatter(x[0], x[1], x[2], 1, lenient); }},
      {"scatter rows",
       {reals({2, 7, 17}), integers({1, 9, 1}, -1, 7), reals({2, 9, 17})},
       [](In x) { return scatter(x[0], x[1], x[2], 1, lenient); }},
      {"scatter broadcast updates",
       {reals({7, 5}), integers({3, 5}, -1, 7), reals({5})},
       [](In x) { return scatter(x[0], x[1], x[2], 0, lenient); }},
      {"scatter a number",
       {reals({5, 7}), integers({5, 1}, 0, 6)},
       [](In x) { return scatter(x[0], x[1], 9, 1); }},
      {"scatter into a value still in use",
       {reals({7, 5}), integers({7, 1}, 0, 6)},
       [](In x) {
         Tensor y = exp(x[0]);
         return scatter(y, x[1], y, 0) * y;
       }},
      {"scatter nothing",
       {reals({7, 5}), integers({0, 5}), reals({0, 5})},
       [](In x) { return scatter(x[0], x[1], x[2], 0); }},
      {"scatter f16",
       {reals({7, 17}).as(DType::f16), integers({9, 1}, -1, 7), reals({9, 17}).as(DType::f16)},
       [](In x) { return scatter(x[0], x[1], x[2], 0, lenient); }},
      {"scatter i32 and bool",
       {integers({7, 3}, -2e9, 2e9), integers({9, 3}, -1, 7), flags({7, 3})},
       [](In x) {
         return Outputs{scatter(x[0], x[1], x[1], 0, lenient),
                        scatter(x[2], x[1], x[1] > 3, 0, lenient)};
       }},
      {"large scatter",
       {reals({1201, 89}), integers({1300, 1}, -1, 1201), reals({1300, 89})},
       [](In x) { return scatter(x[0], x[1], x[2], 0, lenient); }},
      {"scatter_reduce sum",
       {reals({5, 7}), integers({5, 9}, -1, 7), reals({5, 9})},
       [](In x) { return merged(x, 1, Reduction::sum); }},
      {"scatter_reduce product",
       {reals({5, 7}), integers({5, 9}, -1, 7), reals({5, 9})},
       [](In x) { return merged(x, 1, Reduction::prod); }},
      {"scatter_reduce mean",
       {reals({5, 7}), integers({5, 9}, -1, 7), reals({5, 9})},
       [](In x) { return merged(x, 1, Reduction::mean); }},
      {"scatter_reduce min",
       {reals({7, 17}), integers({9, 1}, -1, 7), reals({9, 17})},
       [](In x) { return merged(x, 0, Reduction::min); }},
      {"scatter_reduce max",
       {reals({7, 5}), integers({9, 5}, -1, 7), reals({9, 5})},
       [](In x) { return merged(x, 0, Reduction::max); }},
      {"scatter_reduce product with zeros",
       {reals({5, 7}), integers({5, 9}, 0, 6), reals({5, 9})},
       [](In x) { return merged({relu(x[0] + 1), x[1], relu(x[2] + 1)}, 1, Reduction::prod); }},
      {"scatter_reduce i32 sum",
       {integers({5, 7}), integers({5, 9}, -1, 7), integers({5, 9})},
       [](In x) { return merged(x, 1, Reduction::sum); }},
      {"scatter_reduce i32 product",
       {integers({5, 7}), integers({5, 9}, -1, 7), integers({5, 9})},
       [](In x) { return merged(x, 1, Reduction::prod); }},
      {"scatter_reduce i32 max",
       {integers({5, 7}), integers({5, 9}, -1, 7), integers({5, 9})},
       [](In x) { return merged(x, 1, Reduction::max); }},
      {"scatter_reduce bf16",
       {reals({7, 5}).as(DType::bf16), integers({9, 1}, -1, 7), reals({9, 5}).as(DType::bf16)},
       [](In x) { return scatter_reduce(x[0], x[1], x[2], 0, {.ignore_out_of_range = true}); }},
      {"a large histogram",
       {reals({301}), integers({110003}, -1, 301), reals({110003})},
       [](In x) { return scatter_reduce(x[0], x[1], x[2], 0, {.ignore_out_of_range = true}); }},

      {"sort", {distinct({3, 37})}, [](In x) { return both(sort(x[0])); }},
      {"sort a middle axis descending",
       {distinct({2, 19, 3})},
       [](In x) { return both(sort(x[0], 1, {.descending = true})); }},
      {"sort one element", {distinct({3, 1})}, [](In x) { return both(sort(x[0])); }},
      {"sort no elements", {distinct({3, 0})}, [](In x) { return both(sort(x[0])); }},
      {"sort with ties",
       {integers({3, 70}, -3, 3)},
       [](In x) {
         return Outputs{sort(x[0]).indices, sort(x[0] * 0.5, -1, {.descending = true}).indices};
       }},
      {"sort f16", {distinct({3, 37}).as(DType::f16)}, [](In x) { return both(sort(x[0])); }},
      {"sort a long row", {distinct({5003})}, [](In x) { return both(sort(x[0])); }},
      {"sort many rows", {distinct({3001, 35})}, [](In x) { return both(sort(x[0])); }},
      {"top_k", {distinct({5, 37})}, [](In x) { return both(top_k(x[0], 4)); }},
      {"top_k of long rows with ties",
       {integers({3, 1001}, 0, 300)},
       [](In x) { return both(top_k(x[0], 17)); }},
      {"top_k of the first axis", {distinct({9, 5})}, [](In x) { return both(top_k(x[0], 9, 0)); }},
      {"top_k of none", {distinct({3, 5})}, [](In x) { return both(top_k(x[0], 0)); }},
  };
}

}  // namespace einloom::testing

// Cases of the ops that move elements: by their shapes, or by tensors of indices.
#include "ops/cases.h"

namespace einloom::testing {
namespace {

Outputs rearranged(Tensor x) {
  Tensor rows = reshape(x, {1, x.size(0), -1});
  return {permute(rows, {2, 0, 1}),   expand(rows, {2, x.size(0), rows.size(2)}),
          flip(x, {0, -1}),           slice(x, -1, {1, {}, 2}),
          cat({x, roll(x, 1, 0)}, 1), pad(x, {{1, 0}, {2, 1}}, 1)};
}

}  // namespace

Cases movement_cases() {
  return {
      {"sums of paddings",
       {reals({2, 3}), reals({2, 1})},
       [](In x) {
         const auto at = [](Tensor piece, std::int64_t start, double fill = 0) {
           return pad(piece, {{start, 9 - start - piece.size(1)}}, fill);
         };
         return Outputs{at(x[0], 6) + at(x[0], 3) + at(x[0], 0),
                        at(x[1], 4) + at(x[0], 1) + at(x[0], 5), at(x[0], 0) + at(x[0], 2),
                        at(x[0], 0, 1) + at(x[1], 3, 1), at(x[1], 0) + at(x[1], 2)};
       }},
      {"pieces taken back from a joined or padded tensor",
       {reals({2, 6}), reals({3, 6})},
       [](In x) {
         const Tensor joined = reshape(cat({x[0], x[1]}, 0), {10, 3});
         const Tensor padded = reshape(pad(x[0], {{1, 2}, {}}, 7), {30});
         return Outputs{joined[Slice{4}],     joined[Slice{3, 9}],
                        padded[Slice{6, 18}], padded[Slice{18}],
                        padded[Slice{0, 7}],  reshape(cat({x[0], -x[0]}, 1), {24})[Slice{12}]};
       }},
      {"reshape", {reals({6, 35})}, [](In x) { return reshape(x[0], {7, -1, 3}); }},
      {"reshape to and from rank 0",
       {reals({1, 1})},
       [](In x) { return reshape(reshape(x[0], {}) * 2, {1}); }},
      {"reshape of a transpose",
       {reals({6, 35})},
       [](In x) { return reshape(permute(x[0], {1, 0}), {10, 21}) * 2; }},
      {"reshape of a slice",
       {reals({6, 9, 4})},
       [](In x) { return reshape(slice(x[0], 1, {1, 7}), {4, 9, 4}) * 2; }},
      {"reshape of an expansion",
       {reals({3, 1, 5})},
       [](In x) { return reshape(expand(x[0], {3, 4, 5}), {6, 10}); }},
      {"transpose", {reals({17, 33})}, [](In x) { return permute(x[0], {1, 0}); }},
      {"permute that keeps rows",
       {reals({2, 5, 3, 17})},
       [](In x) { return permute(x[0], {0, 2, 1, 3}); }},
      {"permute at rank 7",
       {reals({2, 3, 2, 4, 3, 2, 5})},
       [](In x) { return permute(x[0], {6, 2, 0, 5, 3, 1, -3}); }},
      {"permute at the limit of 64 axes",
       {reals(Shape(9, 2))},
       [](In x) {
         Shape shape(64, 1);
         std::vector<int> reversed(64);
         for (int i = 0; i < 64; ++i) {
           if (i % 7 == 1) shape[i] = 2;
           reversed[i] = 63 - i;
         }
         return sum(exp(permute(reshape(x[0], shape), reversed)), {6, 20, 63}, {.keepdims = true});
       }},
      {"large transpose", {reals({3, 191, 179})}, [](In x) { return permute(x[0], {0, 2, 1}); }},
      {"expand", {reals({3, 1, 1})}, [](In x) { return expand(x[0], {2, 3, 1, 17}); }},
      {"expand from rank 0", {reals({})}, [](In x) { return expand(x[0], {5, 7}); }},
      {"expand to no elements", {reals({1, 3})}, [](In x) { return expand(x[0], {0, 3}); }},
      {"cat of rows",
       {reals({2, 17}), reals({1, 17}), reals({5, 17})},
       [](In x) { return cat({x[0], x[1], x[2]}, 0); }},
      {"cat of columns",
       {reals({5, 1}), reals({5, 18})},
       [](In x) { return exp(cat({x[0], sin(x[1]), x[0]}, -1)); }},
      {"cat of views",
       {reals({4, 3, 5}), reals({5, 2, 4})},
       [](In x) { return cat({flip(x[0], 2), permute(x[1], {2, 1, 0})}, 1); }},
      {"cat of cats",
       {reals({3, 4}), reals({3, 5})},
       [](In x) {
         Tensor y = cat({x[0], x[1]}, 1);
         return Outputs{cat({y, y * 2}, 0), y};
       }},
      {"cat with an empty piece",
       {reals({3, 0}), reals({3, 4})},
       [](In x) { return cat({x[0], x[1], x[0]}, 1); }},
      {"cat of mixed types",
       {flags({3}), integers({4}), reals({5})},
       [](In x) { return cat({x[0], x[1], x[2]}, 0); }},
      {"large cat",
       {reals({401, 130}), reals({401, 133})},
       [](In x) { return cat({x[0], x[1]}, 1); }},
      {"split", {reals({3, 20, 2})}, [](In x) { return Outputs(split(x[0], {7, 0, 1, 12}, 1)); }},
      {"split with a piece unused",
       {reals({5, 51})},
       [](In x) {
         const auto parts = split(x[0], {17, 17, 17}, -1);
         return silu(parts[0]) * parts[2];
       }},
      {"slice with a step", {reals({5, 40})}, [](In x) { return slice(x[0], 1, {3, -2, 3}); }},
      {"slice backward", {reals({23, 3})}, [](In x) { return slice(x[0], 0, {-3, 2, -4}); }},
      {"slice of nothing", {reals({5, 4})}, [](In x) { return slice(x[0], 0, {4, 2}); }},
      {"slice of a slice",
       {reals({50})},
       [](In x) { return x[0][Slice{1, {}, 2}][Slice{{}, 3, -3}]; }},
      {"subscripts",
       {reals({4, 5, 6})},
       [](In x) {
         return Outputs{x[0][2], x[0][{Slice{}, -1}], x[0][{1, Slice{1, 4}, 0}], x[0][{3, 4, 5}]};
       }},
      {"large slice",
       {reals({700, 451})},
       [](In x) { return x[0][{Slice{1, {}, 2}, Slice{100, 433}}]; }},
      {"flip",
       {reals({3, 5, 19})},
       [](In x) {
         return Outputs{flip(x[0], 0), flip(x[0], -1), flip(x[0], {0, 1}), flip(x[0], all_axes)};
       }},
      {"roll",
       {reals({5, 19})},
       [](In x) { return Outputs{roll(x[0], 3, 1), roll(x[0], -7, 0), roll(x[0], 19, -1)}; }},
      {"pad", {reals({2, 5, 17})}, [](In x) { return pad(x[0], {{1, 2}, {0, 3}}, 1.5); }},
      {"pad of a view",
       {reals({7, 6})},
       [](In x) { return exp(pad(flip(permute(x[0], {1, 0}), 0), {{2, 0}})); }},
      {"pad then slice",
       {reals({3, 9})},
       [](In x) { return slice(pad(x[0], {{4, 4}}, -1), 1, {1, {}, 2}); }},
      {"pad of no elements", {reals({2, 0})}, [](In x) { return pad(x[0], {{1, 2}}, 7); }},
      {"large pad", {reals({3, 187, 190})}, [](In x) { return pad(x[0], {{1, 1}, {2, 1}}); }},
      {"moved at rank 6", {reals({3, 2, 4, 2, 3, 5})}, [](In x) { return rearranged(x[0]); }},
      {"moved f16", {reals({3, 4, 19}).as(DType::f16)}, [](In x) { return rearranged(x[0]); }},
      {"moved bf16", {reals({3, 4, 19}).as(DType::bf16)}, [](In x) { return rearranged(x[0]); }},
      {"moved i32", {integers({3, 4, 19}, -2e9, 2e9)}, [](In x) { return rearranged(x[0]); }},
      {"moved bool", {flags({3, 4, 19})}, [](In x) { return rearranged(x[0]); }},

      {"stack",
       {reals({2, 3}), reals({2, 3}), integers({2, 3})},
       [](In x) { return Outputs{stack(x), stack(x, 1), stack({x[1], x[0]}, -1)}; }},
  };
}

}  // namespace einloom::testing

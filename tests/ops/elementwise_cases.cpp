// Cases of the elementwise ops. whole_range_test.cpp covers each function's whole range.
#include "ops/builder.h"
#include "ops/cases.h"

namespace einloom::testing {
namespace {

Outputs compared(Tensor a, Tensor b) { return {(a < b), a <= b, (a > b), a >= b, a == b, a != b}; }

Outputs as_every_type(Tensor x) {
  return {x.as(DType::f32), x.as(DType::f16), x.as(DType::bf16), x.as(DType::i32),
          x.as(DType::boolean)};
}

}  // namespace

Cases elementwise_cases() {
  return {
      {"negate", {reals({37})}, [](In x) { return -x[0]; }},
      {"abs", {reals({37})}, [](In x) { return abs(x[0]); }},
      {"exp", {reals({37})}, [](In x) { return exp(x[0]); }},
      {"expm1", {reals({37})}, [](In x) { return expm1(x[0]); }},
      {"log", {positives({37})}, [](In x) { return log(x[0]); }},
      {"log1p", {reals({37}, -0.7, 3)}, [](In x) { return log1p(x[0]); }},
      {"sqrt", {positives({37})}, [](In x) { return sqrt(x[0]); }},
      {"rsqrt", {positives({37})}, [](In x) { return rsqrt(x[0]); }},
      {"sin", {reals({37}, -9, 9)}, [](In x) { return sin(x[0]); }},
      {"cos", {reals({37}, -9, 9)}, [](In x) { return cos(x[0]); }},
      {"tanh", {reals({37})}, [](In x) { return tanh(x[0]); }},
      {"erf", {reals({37})}, [](In x) { return erf(x[0]); }},
      {"relu", {reals({37})}, [](In x) { return relu(x[0]); }},
      {"leaky_relu", {reals({37})}, [](In x) { return leaky_relu(x[0], 0.2); }},
      {"elu", {reals({37})}, [](In x) { return elu(x[0]); }},
      {"sigmoid", {reals({37}, -6, 6)}, [](In x) { return sigmoid(x[0]); }},
      {"silu", {reals({37}, -6, 6)}, [](In x) { return silu(x[0]); }},
      {"softplus", {reals({37}, -6, 6)}, [](In x) { return softplus(x[0]); }},
      {"gelu", {reals({37}, -6, 6)}, [](In x) { return gelu(x[0]); }},
      {"gelu_tanh", {reals({37}, -6, 6)}, [](In x) { return gelu_tanh(x[0]); }},
      {"gelu_quick", {reals({37}, -6, 6)}, [](In x) { return gelu_quick(x[0]); }},
      {"detach", {reals({37}), reals({37}).fixed()}, [](In x) { return x[0] * detach(x[1]); }},

      {"add", {reals({3, 17}), reals({3, 17})}, [](In x) { return x[0] + x[1]; }},
      {"subtract a row", {reals({3, 17}), reals({17})}, [](In x) { return x[0] - x[1]; }},
      {"multiply by a column", {reals({33, 9}), reals({33, 1})}, [](In x) { return x[0] * x[1]; }},
      {"divide a column by a row",
       {reals({5, 1}), positives({65})},
       [](In x) { return x[0] / x[1]; }},
      {"multiply by rank 0", {reals({5, 7}), reals({})}, [](In x) { return x[0] * x[1]; }},
      {"all of rank 0", {reals({}), positives({})}, [](In x) { return sin(x[0]) / x[1] + 1; }},
      {"numbers on both sides", {positives({19})}, [](In x) { return (2 - x[0]) * 3 + 1 / x[0]; }},
      {"pow", {positives({4, 9}), reals({9})}, [](In x) { return pow(x[0], x[1]); }},
      {"pow to numbers",
       {reals({19})},
       [](In x) { return Outputs{pow(x[0], 2), pow(x[0], 3), pow(x[0], 4), pow(1.5, x[0])}; }},
      {"pow to fractions",
       {positives({19})},
       [](In x) { return Outputs{pow(x[0], 0.5), pow(x[0], -1.5)}; }},
      {"maximum", {reals({4, 9}), reals({9})}, [](In x) { return maximum(x[0], x[1]); }},
      {"minimum", {reals({4, 9}), reals({4, 1})}, [](In x) { return minimum(x[0], x[1]); }},
      {"logaddexp",
       {reals({4, 9}, -30, 30), reals({9})},
       [](In x) { return logaddexp(x[0], x[1]); }},
      {"floor_divide",
       {reals({37}, -9, 9).fixed(), positives({37}).fixed()},
       [](In x) { return floor_divide(x[0], x[1]); }},
      {"where",
       {flags({5, 1, 7}), reals({3, 7}), reals({5, 3, 1})},
       [](In x) { return where(x[0], x[1], x[2]); }},
      {"where between numbers",
       {reals({37}).fixed()},
       [](In x) { return Outputs{where(x[0] > 0, 1, 2), where(x[0] > 0, 0.5, 2)}; }},
      {"clamp to numbers", {reals({37})}, [](In x) { return clamp(x[0], -1, 0.5); }},
      {"clamp to tensors",
       {reals({9, 5}), reals({5}, -1, 0), reals({9, 1}, 0, 1)},
       [](In x) { return clamp(x[0], x[1], x[2]); }},
      {"comparisons",
       {reals({9, 5}).fixed(), reals({5}).fixed()},
       [](In x) { return compared(x[0], x[1]); }},

      {"one operand twice", {reals({37})}, [](In x) { return x[0] * x[0] + x[0]; }},
      {"a diamond",
       {reals({5, 13})},
       [](In x) {
         Tensor y = tanh(x[0]);
         return Outputs{exp(y) * sin(y), y};
       }},
      {"a tensor and its transpose",
       {reals({33, 33})},
       [](In x) { return x[0] * permute(x[0], {1, 0}); }},
      {"a tensor and its mirror",
       {reals({3, 35})},
       [](In x) {
         Tensor y = sin(x[0]);
         return y - 2 * flip(y, 1);
       }},
      {"overlapping slices",
       {reals({4, 70})},
       [](In x) {
         Tensor y = exp(x[0]);
         return slice(y, 1, {1}) * slice(y, 1, {0, -1});
       }},
      {"strided operands",
       {reals({9, 40}), reals({20, 5})},
       [](In x) { return x[0][{Slice{0, {}, 2}, Slice{{}, {}, -2}}] * permute(x[1], {1, 0}); }},
      {"broadcast at rank 7",
       {reals({2, 1, 3, 1, 2, 1, 5}), reals({1, 3, 1, 2, 1, 3, 5})},
       [](In x) { return x[0] * x[1]; }},
      {"a computed operand broadcast",
       {reals({7, 1}), reals({7, 19})},
       [](In x) { return exp(x[0]) * x[1]; }},
      {"a long chain",
       {reals({3, 11}), reals({11})},
       [](In x) {
         Tensor y = x[0];
         for (int i = 0; i < 40; ++i) y = y + 0.05 * sin(y + x[1]);
         return y;
       }},
      {"many live values",
       {reals({130})},
       [](In x) {
         std::vector<Tensor> waves;
         waves.reserve(40);
         for (int i = 1; i <= 40; ++i) waves.push_back(sin(x[0] + i * 0.01));
         Tensor y = x[0];
         for (int i = 39; i >= 0; --i) y = y + waves[i] * waves[39 - i];
         return y;
       }},
      {"one element", {reals({1, 1}), reals({1})}, [](In x) { return silu(x[0] + x[1]); }},
      {"no elements", {reals({3, 0}), reals({3, 1})}, [](In x) { return exp(x[0]) * x[1]; }},
      {"a large vector",
       {reals({131101}), reals({131101})},
       [](In x) { return silu(x[0]) * x[1]; }},
      {"large with a bias",
       {reals({413, 259}), reals({259})},
       [](In x) { return relu(x[0] + x[1]); }},
      {"large with short rows",
       {reals({35001, 3}), reals({3}), reals({35001, 1})},
       [](In x) { return x[0] * x[1] + x[2]; }},
      {"large and transposed",
       {reals({331, 317}), reals({317, 331})},
       [](In x) { return x[0] * permute(x[1], {1, 0}); }},

      {"i32 arithmetic",
       {integers({5, 13}), integers({13})},
       [](In x) { return Outputs{x[0] + x[1], x[0] - x[1], x[0] * x[1], -x[0], abs(x[0])}; }},
      {"i32 division",
       {integers({5, 13}, -99, 99), integers({13})},
       [](In x) { return floor_divide(x[0], x[1]); }},
      {"i32 extremes",
       {integers({5, 13}), integers({13})},
       [](In x) { return Outputs{maximum(x[0], x[1]), minimum(x[0], x[1]), clamp(x[0], -2, 3)}; }},
      {"i32 comparisons",
       {integers({9, 5}, 0, 2), integers({5}, 0, 2)},
       [](In x) { return compared(x[0], x[1]); }},
      {"i32 past the digits of f32",
       {integers({37}, 1e9, 2e9), integers({37})},
       [](In x) { return Outputs{x[0] + x[1], x[0] + x[1] > x[0], where(x[1] > 0, x[0], x[1])}; }},
      {"i32 into floats",
       {integers({37}, 1, 9), reals({37})},
       [](In x) { return x[0] / 2 + sqrt(x[0]) * x[1]; }},
      {"bytes",
       {integers({3, 23}, 0, 255).as(DType::u8)},
       [](In x) { return Outputs{x[0] / 255, x[0] + 1}; }},
      {"logic",
       {flags({5, 13}), flags({13})},
       [](In x) {
         return Outputs{x[0] && x[1], x[0] || x[1], !x[0], x[0] != x[1], where(x[1], x[0], !x[0])};
       }},
      {"logic of numbers",
       {integers({37}, -1, 1), reals({37}).fixed()},
       [](In x) { return x[0] && relu(x[1]); }},
      {"bool as a factor", {flags({37}), reals({37})}, [](In x) { return x[0] * x[1]; }},
      {"casts from f32", {reals({37}, -99, 99).fixed()}, [](In x) { return as_every_type(x[0]); }},
      {"casts from f16",
       {reals({37}, -99, 99).as(DType::f16).fixed()},
       [](In x) { return as_every_type(x[0]); }},
      {"casts from bf16",
       {reals({37}, -99, 99).as(DType::bf16).fixed()},
       [](In x) { return as_every_type(x[0]); }},
      {"casts from i32", {integers({37}, -3000, 3000)}, [](In x) { return as_every_type(x[0]); }},
      {"casts from bool", {flags({37})}, [](In x) { return as_every_type(x[0]); }},
      {"f16 arithmetic",
       {reals({5, 13}).as(DType::f16), reals({13}).as(DType::f16)},
       [](In x) { return gelu(x[0] * x[1]); }},
      {"bf16 arithmetic",
       {reals({5, 13}).as(DType::bf16), reals({13}).as(DType::bf16)},
       [](In x) { return gelu(x[0] * x[1]); }},
      {"f16 with bf16",
       {reals({37}).as(DType::f16), reals({37}).as(DType::bf16)},
       [](In x) { return x[0] * x[1]; }},
      {"large f16",
       {reals({317, 331}).as(DType::f16), reals({331, 317})},
       [](In x) { return permute(x[0], {1, 0}) + x[1]; }},

      {"floor, ceil and round",
       {reals({3, 37}, -9, 9).fixed()},
       [](In x) {
         return Outputs{floor(x[0]), ceil(x[0]), round(x[0]), round(x[0].as(DType::f16))};
       }},
      {"remainder",
       {reals({3, 37}, -99, 99).fixed(), reals({37}).fixed()},
       [](In x) {
         return Outputs{remainder(x[0], x[1]), remainder(x[0], 2), remainder(x[0], -1)};
       }},
      {"i32 remainder",
       {integers({3, 37}, -99, 99), integers({37})},
       [](In x) { return remainder(x[0], x[1]); }},
      {"i32 floor_divide of positions",
       {flags({2000})},
       [](In x) {
         Tensor positions = cumsum(x[0], 0) + 1;
         Tensor counted = Builder::of(x[0]).trace().arange(-1'000'000, 1'000'000, 1000);
         return Outputs{floor_divide(counted, 1000), remainder(counted + 1, 7),
                        floor_divide(counted, positions)};
       }},
      {"atan2", {reals({3, 37}), reals({37})}, [](In x) { return atan2(x[0], x[1]); }},
      {"a custom gradient",
       {reals({3, 5}), reals({5})},
       [](In x) {
         return custom_gradient(sin(x[0]) * x[1], {x[0], x[1]}, [&](Tensor dy) {
           return std::vector{dy * cos(x[0]) * x[1], sum(dy * sin(x[0]), 0)};
         });
       }},
  };
}

}  // namespace einloom::testing

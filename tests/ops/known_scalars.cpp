// Special values, rounding and kinks of the elementwise ops.
#include "ops/known_values.h"

namespace einloom::testing {
namespace {

Array edges() { return f32({-inf, -1e30, 0, 1e30, inf, nan}); }
Array rectified() { return f32({0, 0, 0, 1e30, inf, nan}); }

}  // namespace

std::vector<Known> known_scalars() {
  return {
      {"negate and abs",
       {edges()},
       [](In x) -> Outputs { return {-x[0], abs(x[0])}; },
       {f32({inf, 1e30, 0, -1e30, -inf, nan}), f32({inf, 1e30, 0, 1e30, inf, nan})}},
      {"exp",
       {edges()},
       [](In x) -> Outputs { return {exp(x[0]), expm1(x[0])}; },
       {f32({0, 0, 1, inf, inf, nan}), f32({-1, -1, 0, inf, inf, nan})}},
      {"exp near its limits",
       {f32({-87, 88.5, 89})},
       [](In x) -> Outputs { return {exp(x[0])}; },
       {f32({1.6458114e-38, 2.7230878e38, inf})}},
      {"log",
       {edges()},
       [](In x) -> Outputs { return {log(x[0]), log1p(x[0])}; },
       {f32({nan, nan, -inf, 69.077553, inf, nan}), f32({nan, nan, 0, 69.077553, inf, nan})}},
      {"small arguments",
       {f32({1e-20, -1})},
       [](In x) -> Outputs { return {log1p(x[0]), expm1(x[0]), tanh(x[0]), erf(x[0])}; },
       {f32({1e-20, -inf}), f32({1e-20, -0.63212056}), f32({1e-20, -0.76159416}),
        f32({1.1283792e-20, -0.84270079})}},
      {"roots",
       {edges()},
       [](In x) -> Outputs { return {sqrt(x[0]), rsqrt(x[0])}; },
       {f32({nan, nan, 0, 1e15, inf, nan}), f32({nan, nan, inf, 1e-15, 0, nan})}},
      {"sin and cos",
       {f32({-inf, 0, 1e5, 0x1p100, inf, nan})},
       [](In x) -> Outputs { return {sin(x[0]), cos(x[0])}; },
       {f32({nan, 0, 0.035748798, -0.87218361, nan, nan}),
        f32({nan, 1, -0.99936081, 0.48917866, nan, nan})}},
      {"tanh and erf",
       {edges()},
       [](In x) -> Outputs { return {tanh(x[0]), erf(x[0])}; },
       {f32({-1, -1, 0, 1, 1, nan}), f32({-1, -1, 0, 1, 1, nan})}},
      {"sigmoid and elu",
       {edges()},
       [](In x) -> Outputs { return {sigmoid(x[0]), elu(x[0])}; },
       {f32({0, 0, 0.5, 1, 1, nan}), f32({-1, -1, 0, 1e30, inf, nan})}},
      {"rectifiers",
       {edges()},
       [](In x) -> Outputs { return {relu(x[0]), silu(x[0]), gelu(x[0]), gelu_tanh(x[0])}; },
       {rectified(), rectified(), rectified(), rectified()}},
      {"leaky_relu and softplus",
       {edges()},
       [](In x) -> Outputs { return {leaky_relu(x[0]), softplus(x[0])}; },
       {f32({-inf, -1e28, 0, 1e30, inf, nan}), f32({0, 0, 0.69314718, 1e30, inf, nan})}},
      {"sums of infinities",
       {f32({inf, inf, 3e38, nan}), f32({inf, -inf, 3e38, 1})},
       [](In x) -> Outputs { return {x[0] + x[1], x[0] - x[1]}; },
       {f32({inf, nan, inf, nan}), f32({nan, inf, 0, nan})}},
      {"products of infinities",
       {f32({inf, inf, 0, -1, 1e30}), f32({0, -inf, 0, 0, 1e30})},
       [](In x) -> Outputs { return {x[0] * x[1], x[0] / x[1]}; },
       {f32({nan, -inf, 0, 0, inf}), f32({inf, nan, nan, -inf, 1})}},
      {"signed zeros",
       {f32({0, -0.0})},
       [](In x) -> Outputs {
         return {1 / -x[0], 1 / abs(x[0]), 1 / (x[0] * -2), 1 / (x[0] + 0), rsqrt(x[0]), x[0] == 0};
       },
       {f32({-inf, inf}), f32({inf, inf}), f32({-inf, inf}), f32({inf, inf}), f32({inf, -inf}),
        bools({1, 1})}},
      {"subnormals",
       {f32({0x1p-140})},
       [](In x) -> Outputs {
         return {x[0] * 0x1p100, x[0] / 4, (x[0] > 0), log(x[0]), sqrt(x[0])};
       },
       {f32({0x1p-40}), f32({0x1p-142}), bools({1}), f32({-97.040605}), f32({0x1p-70})}},
      {"floor_divide",
       {f32({7, -7, 7, 1, 0, nan}), f32({2, 2, -2, 0, 0, 1})},
       [](In x) -> Outputs { return {floor_divide(x[0], x[1])}; },
       {f32({3, -4, -4, inf, nan, nan})}},
      {"pow",
       {f32({0, 0, -2, -2, nan, 1, -1, 0.5, -inf}), f32({0, -1, 3, 0.5, 0, nan, inf, inf, 3})},
       [](In x) -> Outputs { return {pow(x[0], x[1])}; },
       {f32({1, inf, -8, nan, 1, 1, 1, 0, -inf})}},
      {"maximum and minimum",
       {f32({nan, 1, -inf}), f32({1, nan, inf})},
       [](In x) -> Outputs { return {maximum(x[0], x[1]), minimum(x[0], x[1])}; },
       {f32({nan, nan, inf}), f32({nan, nan, -inf})}},
      {"logaddexp",
       {f32({-inf, inf, -inf, 1e30, nan}), f32({-inf, inf, 3, 1e30, 0})},
       [](In x) -> Outputs { return {logaddexp(x[0], x[1])}; },
       {f32({-inf, inf, 3, 1e30, nan})}},
      {"clamp",
       {f32({nan, -inf, 5, 5}), f32({0, 0, 9, nan})},
       [](In x) -> Outputs { return {clamp(x[0], x[1], 7)}; },
       {f32({nan, 0, 7, 5})}},
      {"comparisons",
       {f32({nan, inf, 1}), f32({nan, inf, nan})},
       [](In x) -> Outputs {
         return {(x[0] < x[1]), x[0] <= x[1], x[0] >= x[1], x[0] == x[1], x[0] != x[1]};
       },
       {bools({0, 0, 0}), bools({0, 1, 0}), bools({0, 1, 0}), bools({0, 1, 0}), bools({1, 0, 1})}},
      {"truth",
       {f32({nan, -0.0, 1e-30, -inf})},
       [](In x) -> Outputs { return {!x[0], x[0] && true, x[0] || false}; },
       {bools({0, 1, 0, 0}), bools({1, 0, 1, 1}), bools({1, 0, 1, 1})}},
      {"where ignores the other operand",
       {bools({1, 0, 1, 0}), f32({1, nan, -inf, inf}), f32({nan, 2, inf, 4})},
       [](In x) -> Outputs { return {where(x[0], x[1], x[2])}; },
       {f32({1, 2, -inf, 4})}},

      {"i32 wraps",
       {i32({i32_max, i32_min, 65537})},
       [](In x) -> Outputs { return {x[0] + 1, x[0] - 1, x[0] * x[0], -x[0], abs(x[0])}; },
       {i32({i32_min, i32_min + 1, 65538}), i32({i32_max - 1, i32_max, 65536}), i32({1, 0, 131073}),
        i32({-i32_max, i32_min, -65537}), i32({i32_max, i32_min, 65537})}},
      {"i32 floor_divide",
       {i32({7, -7, 7, -7, 5, i32_min, i32_max}), i32({2, 2, -2, -2, 0, -1, 3})},
       [](In x) -> Outputs { return {floor_divide(x[0], x[1])}; },
       {i32({3, -4, -4, 3, 0, i32_min, 715827882})}},
      {"i32 divide",
       {i32({7, 1, 0}), i32({2, 0, 0})},
       [](In x) -> Outputs { return {x[0] / x[1]}; },
       {f32({3.5, inf, nan})}},
      {"i32 compares exactly",
       {i32({i32_max, i32_min}), i32({i32_max - 1, i32_max})},
       [](In x) -> Outputs {
         return {(x[0] > x[1]), x[0] == x[1], maximum(x[0], x[1]), minimum(x[0], x[1])};
       },
       {bools({1, 0}), bools({0, 0}), i32({i32_max, i32_max}), i32({i32_max - 1, i32_min})}},
      {"bool adds as or",
       {bools({0, 1, 1}), bools({0, 0, 1})},
       [](In x) -> Outputs { return {x[0] + x[1], x[0] * x[1], x[0] + 1}; },
       {bools({0, 1, 1}), bools({0, 0, 1}), i32({1, 2, 2})}},

      {"cast to i32",
       {f32({2.9, -2.9, 3e9, -3e9, inf, -inf, nan})},
       [](In x) -> Outputs { return {x[0].as(DType::i32)}; },
       {i32({2, -2, i32_max, i32_min, i32_max, i32_min, 0})}},
      {"cast to f16",
       {f32({2049, 2051, 65519, 65520, 0x1.8p-24, 0x1p-25, -inf, nan})},
       [](In x) -> Outputs { return {x[0].as(DType::f16)}; },
       {f16({2048, 2052, 65504, inf, 0x1p-23, 0, -inf, nan})}},
      {"cast to bf16",
       {f32({257, 259, 257.01, 3.4e38, -inf, nan})},
       [](In x) -> Outputs { return {x[0].as(DType::bf16)}; },
       {bf16({256, 260, 258, inf, -inf, nan})}},
      {"cast from half",
       {f16({0x1p-24, -inf, nan}), bf16({0x1p127, -inf, nan})},
       [](In x) -> Outputs { return {x[0].as(DType::f32), x[1].as(DType::f32)}; },
       {f32({0x1p-24, -inf, nan}), f32({0x1p127, -inf, nan})}},
      {"each op rounds its result",
       {f16({2048}), bf16({256})},
       [](In x) -> Outputs {
         return {x[0] + 1 + 1, x[1] + 1 + 1, (x[0].as(DType::f32) + 1 + 1).as(DType::f16)};
       },
       {f16({2048}), bf16({256}), f16({2050})}},
      {"a number is not rounded to half",
       {f16({0x1p-10})},
       [](In x) -> Outputs { return {x[0] * 0x1p20}; },
       {f16({1024})}},

      {"gradients at kinks",
       {f32({-1, 0, 1})},
       [](In x) -> Outputs {
         return {slope(abs(x[0]), x[0]), slope(relu(x[0]), x[0]),
                 slope(leaky_relu(x[0], 0.25), x[0]), slope(clamp(x[0], 0, 1), x[0])};
       },
       {f32({-1, 0, 1}), f32({0, 0, 1}), f32({0.25, 0.25, 1}), f32({0, 1, 1})}},
      {"gradients at ties",
       {f32({1, 2, 3}), f32({2, 2, 2})},
       [](In x) -> Outputs {
         return {slope(maximum(x[0], x[1]), x[0]), slope(maximum(x[0], x[1]), x[1]),
                 slope(minimum(x[0], x[1]), x[0])};
       },
       {f32({0, 0.5, 1}), f32({1, 0.5, 0}), f32({1, 0.5, 0})}},
      {"gradients far out",
       {f32({-1000, 0, 1000})},
       [](In x) -> Outputs {
         return {slope(elu(x[0]), x[0]), slope(softplus(x[0]), x[0]), slope(silu(x[0]), x[0]),
                 slope(gelu(x[0]), x[0]), slope(gelu_tanh(x[0]), x[0])};
       },
       {f32({0, 1, 1}), f32({0, 0.5, 1}), f32({0, 0.5, 1}), f32({0, 0.5, 1}), f32({0, 0.5, 1})}},
      {"gradients at zero",
       {f32({0, 0}), f32({0, 2})},
       [](In x) -> Outputs {
         return {slope(pow(x[0], x[1]), x[0]), slope(pow(x[0], x[1]), x[1]),
                 slope(sqrt(x[0]), x[0])};
       },
       {f32({0, 0}), f32({0, 0}), f32({inf, inf})}},
      {"gradient of an unused branch",
       {f32({0, 4})},
       [](In x) -> Outputs {
         Tensor safe = where(x[0] > 0, x[0], 1);
         return {slope(where(x[0] > 0, sqrt(x[0]), 0), x[0]),
                 slope(where(x[0] > 0, sqrt(safe), 0), x[0])};
       },
       {f32({nan, 0.25}), f32({0, 0.25})}},
  };
}

}  // namespace einloom::testing

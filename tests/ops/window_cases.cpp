// Cases of convolution and pooling.
#include "ops/cases.h"

namespace einloom::testing {

Cases window_cases() {
  return {
      {"convolution 1d",
       {reals({2, 3, 19}), reals({5, 3, 4}), reals({5})},
       [](In x) { return convolution(x[0], x[1], x[2]); }},
      {"convolution 1d with every option",
       {reals({2, 6, 37}), reals({9, 2, 3})},
       [](In x) {
         return convolution(x[0], x[1], {},
                            {.stride = 3, .padding = 4, .dilation = 2, .groups = 3});
       }},
      {"convolution 2d",
       {reals({2, 3, 9, 7}), reals({5, 3, 3, 3}), reals({5})},
       [](In x) { return convolution(x[0], x[1], x[2], {.padding = 1}); }},
      {"convolution of one channel",
       {reals({3, 1, 12, 12}), reals({16, 1, 5, 5}), reals({16})},
       [](In x) { return relu(convolution(x[0], x[1], x[2], {.padding = 2})); }},
      {"convolution with ragged channels",
       {reals({2, 17, 6, 5}), reals({35, 17, 3, 2})},
       [](In x) { return convolution(x[0], x[1]); }},
      {"convolution that skips pixels",
       {reals({2, 3, 12, 11}), reals({4, 3, 2, 3})},
       [](In x) { return convolution(x[0], x[1], {}, {.stride = {4, 3}}); }},
      {"convolution dilated",
       {reals({1, 3, 11, 13}), reals({4, 3, 3, 2})},
       [](In x) { return convolution(x[0], x[1], {}, {.padding = {2, 0}, .dilation = {2, 3}}); }},
      {"convolution grouped",
       {reals({2, 6, 7, 7}), reals({10, 3, 3, 3}), reals({10})},
       [](In x) {
         return convolution(x[0], x[1], x[2], {.stride = 2, .padding = 1, .groups = 2});
       }},
      {"convolution depthwise",
       {reals({2, 19, 7, 6}), reals({19, 1, 3, 3})},
       [](In x) { return convolution(x[0], x[1], {}, {.padding = 1, .groups = 19}); }},
      {"convolution depthwise with a multiplier",
       {reals({1, 5, 7, 6}), reals({10, 1, 2, 2})},
       [](In x) { return convolution(x[0], x[1], {}, {.groups = 5}); }},
      {"convolution pointwise",
       {reals({2, 9, 5, 4}), reals({17, 9, 1, 1})},
       [](In x) { return convolution(x[0], x[1]); }},
      {"convolution with windows of only padding",
       {reals({1, 2, 3, 4}), reals({3, 2, 2, 1})},
       [](In x) { return convolution(x[0], x[1], {}, {.padding = 3}); }},
      {"convolution of the whole image",
       {reals({3, 2, 4, 5}), reals({1, 2, 4, 5})},
       [](In x) { return convolution(x[0], x[1]); }},
      {"convolution into patches",
       {reals({2, 3, 8, 12}), reals({7, 3, 4, 4})},
       [](In x) {
         return permute(reshape(convolution(x[0], x[1], {}, {.stride = 4}), {2, 7, 6}), {0, 2, 1});
       }},
      {"convolution with channels last",
       {reals({2, 7, 6, 5}), reals({3, 3, 5, 4})},
       [](In x) { return convolution(permute(x[0], {0, 3, 1, 2}), permute(x[1], {3, 2, 0, 1})); }},
      {"convolution of mirrors and slices",
       {reals({2, 6, 9, 7}), reals({4, 3, 3, 3})},
       [](In x) { return convolution(slice(x[0], 1, {1, 4}), flip(x[1], {2, 3})); }},
      {"convolution 3d",
       {reals({2, 4, 5, 6, 7}), reals({6, 2, 2, 3, 2}), reals({6})},
       [](In x) {
         return convolution(
             x[0], x[1], x[2],
             {.stride = {1, 2, 2}, .padding = {1, 1, 0}, .dilation = {2, 1, 1}, .groups = 2});
       }},
      {"convolution of no images",
       {reals({0, 2, 5}), reals({3, 2, 2})},
       [](In x) { return convolution(x[0], x[1]); }},
      {"convolution in f16",
       {reals({1, 3, 7, 6}).as(DType::f16), reals({4, 3, 3, 3}).as(DType::f16)},
       [](In x) { return convolution(x[0], x[1]); }},
      {"convolution twice with pooling",
       {reals({3, 2, 12, 10}), reals({9, 2, 3, 3}), reals({9}), reals({5, 9, 3, 3})},
       [](In x) {
         Tensor y = max_pool(relu(convolution(x[0], x[1], x[2], {.padding = 1})), 2);
         return reshape(convolution(y, x[3]), {3, -1});
       }},
      {"convolutions of many images",
       {reals({17, 3, 15, 15}), reals({17, 3, 3, 3}, -0.3, 0.3), reals({17}), reals({2, 17, 1, 2})},
       [](In x) {
         Tensor y = tanh(convolution(x[0], x[1], x[2], {.padding = 1}));
         return convolution(tanh(average_pool(y, 2, {.stride = 1})), x[3]);
       }},
      {"large convolution",
       {reals({5, 3, 33, 35}), reals({19, 3, 3, 3}), reals({19})},
       [](In x) { return convolution(x[0], x[1], x[2], {.padding = 1}); }},

      {"transposed_convolution 1d",
       {reals({2, 3, 9}), reals({3, 5, 4}), reals({5})},
       [](In x) { return transposed_convolution(x[0], x[1], x[2], {.stride = 2}); }},
      {"transposed_convolution 2d",
       {reals({2, 17, 4, 5}), reals({17, 3, 3, 3})},
       [](In x) {
         return transposed_convolution(x[0], x[1], {},
                                       {.stride = 2, .padding = 1, .output_padding = {1, 0}});
       }},
      {"transposed_convolution with gaps",
       {reals({1, 2, 3, 4}), reals({2, 3, 2, 1})},
       [](In x) {
         return transposed_convolution(x[0], x[1], {}, {.stride = 3, .output_padding = 2});
       }},
      {"transposed_convolution grouped and dilated",
       {reals({2, 6, 4, 5}), reals({6, 2, 3, 2}), reals({6})},
       [](In x) {
         return transposed_convolution(x[0], x[1], x[2],
                                       {.padding = {2, 1}, .dilation = 2, .groups = 3});
       }},
      {"transposed_convolution 3d",
       {reals({1, 2, 3, 2, 4}), reals({2, 3, 2, 3, 2})},
       [](In x) { return transposed_convolution(x[0], x[1], {}, {.stride = {2, 1, 2}}); }},

      {"max_pool 1d",
       {distinct({2, 3, 37})},
       [](In x) { return max_pool(x[0], 4, {.stride = 3, .padding = 2}); }},
      {"max_pool 2d", {distinct({2, 19, 8, 6})}, [](In x) { return max_pool(x[0], 2); }},
      {"max_pool with a remainder",
       {distinct({2, 3, 9, 11})},
       [](In x) { return max_pool(x[0], {2, 3}); }},
      {"max_pool overlapping",
       {distinct({2, 3, 9, 8})},
       [](In x) { return max_pool(x[0], 3, {.stride = 2, .padding = 1}); }},
      {"max_pool of negatives",
       {distinct({1, 2, 5, 5})},
       [](In x) { return max_pool(x[0] - 3, 3, {.stride = 1, .padding = 1}); }},
      {"max_pool with gaps",
       {distinct({1, 2, 9, 9})},
       [](In x) { return max_pool(x[0], {1, 2}, {.stride = 4}); }},
      {"max_pool with channels last",
       {distinct({2, 6, 8, 17})},
       [](In x) { return max_pool(permute(x[0], {0, 3, 1, 2}), 2); }},
      {"max_pool 3d",
       {distinct({1, 2, 5, 6, 7})},
       [](In x) { return max_pool(x[0], {2, 3, 2}, {.padding = {1, 1, 0}}); }},
      {"max_pool in bf16",
       {distinct({1, 2, 6, 6}).as(DType::bf16)},
       [](In x) { return max_pool(x[0], 2); }},
      {"large max_pool", {distinct({5, 19, 33, 35})}, [](In x) { return max_pool(x[0], 2); }},
      {"average_pool 1d",
       {reals({2, 3, 37})},
       [](In x) { return average_pool(x[0], 4, {.stride = 3, .padding = 2}); }},
      {"average_pool 2d", {reals({2, 19, 9, 6})}, [](In x) { return average_pool(x[0], 2); }},
      {"average_pool overlapping",
       {reals({2, 3, 9, 8})},
       [](In x) {
         return average_pool(flip(x[0], 3), {3, 2}, {.stride = Sizes{2, 1}, .padding = 1});
       }},
      {"average_pool of the whole image",
       {reals({2, 3, 7, 7})},
       [](In x) { return average_pool(x[0], 7); }},
      {"average_pool 3d",
       {reals({1, 2, 5, 6, 7})},
       [](In x) { return average_pool(x[0], {2, 3, 2}, {.padding = {1, 1, 0}}); }},
      {"large average_pool",
       {reals({5, 19, 33, 35})},
       [](In x) { return average_pool(x[0], 3, {.stride = 2}); }},
  };
}

}  // namespace einloom::testing

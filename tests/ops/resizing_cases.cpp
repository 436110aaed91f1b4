// Cases of the ops that change the size of images: interpolation, padding with an image's own
// pixels, and the kinds of pooling whose windows differ in size.
#include "ops/cases.h"

namespace einloom::testing {
namespace {

Outputs in_every_mode(const Tensor& x, const Sizes& size) {
  using enum Interpolation;
  return {interpolate(x, size),
          interpolate(x, size, {nearest_exact}),
          interpolate(x, size, {linear}),
          interpolate(x, size, {cubic}),
          interpolate(x, size, {.mode = linear, .align_corners = true}),
          interpolate(x, size, {.mode = cubic, .align_corners = true})};
}

Outputs pooled_adaptively(const Tensor& x, const Sizes& size) {
  return {adaptive_max_pool(x, size), adaptive_average_pool(x, size)};
}

}  // namespace

Cases resizing_cases() {
  return {
      {"interpolate a signal", {reals({2, 3, 14})}, [](In x) { return in_every_mode(x[0], 46); }},
      {"interpolate up and down",
       {reals({2, 2, 4, 9})},
       [](In x) { return in_every_mode(x[0], {7, 4}); }},
      {"interpolate by whole factors",
       {reals({1, 2, 3, 2})},
       [](In x) { return in_every_mode(x[0], 6); }},
      {"interpolate from and to one pixel",
       {reals({1, 2, 1, 3, 4})},
       [](In x) { return in_every_mode(x[0], {3, 3, 1}); }},

      {"pad with its own elements",
       {reals({2, 3, 5})},
       [](In x) {
         return Outputs{pad(x[0], {{2, 0}, {1, 4}}, PadMode::reflect),
                        pad(x[0], {{0, 1}, {0, 0}, {7, 2}}, PadMode::replicate),
                        pad(x[0], {{1, 3}, {11, 6}}, PadMode::circular)};
       }},
      {"pad integers with their own elements",
       {integers({2, 3})},
       [](In x) { return pad(x[0], {{1, 1}, {2, 1}}, PadMode::reflect); }},

      {"pooling in ceil mode",
       {distinct({2, 3, 6, 5})},
       [](In x) {
         const PoolOptions options = {.stride = 2, .padding = {1, 0}, .ceil_mode = true};
         return Outputs{max_pool(x[0], {3, 2}, options), average_pool(x[0], {3, 2}, options),
                        average_pool(x[0], 3, {.padding = 1, .count_include_pad = false})};
       }},
      {"adaptive pooling",
       {distinct({2, 3, 7, 5})},
       [](In x) { return pooled_adaptively(x[0], {3, 8}); }},
      {"adaptive pooling by whole windows",
       {distinct({2, 3, 4, 6})},
       [](In x) { return pooled_adaptively(x[0], 2); }},
      {"adaptive pooling to one pixel",
       {distinct({2, 3, 2, 3, 4})},
       [](In x) { return pooled_adaptively(x[0], 1); }},

      {"a batch of no images",
       {reals({0, 2, 5, 5}), reals({3, 2, 3, 3})},
       [](In x) {
         Tensor y = interpolate(convolution(x[0], x[1]), 7, {Interpolation::linear});
         y = max_pool(pad(y, {{1, 1}, {1, 1}}, PadMode::reflect), 2, {.ceil_mode = true});
         return adaptive_average_pool(y, 3);
       }},
  };
}

}  // namespace einloom::testing

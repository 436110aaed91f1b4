// Special values, ties and masks in the layers.
#include <cfloat>

#include "ops/known_values.h"
#include "ops/short_convolution.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

/// A sequence with one head of one channel.
Array heads(const std::vector<double>& values) { return f32(values, {1, -1, 1, 1}); }

}  // namespace

std::vector<Known> known_layers() {
  return {
      {"linear of infinities",
       {f32({inf, 1, nan, 1}, {2, 2}), f32({1, 1, 0, 1}, {2, 2})},
       [](In x) -> Outputs { return {linear(x[0], x[1])}; },
       {f32({inf, nan, nan, nan}, {2, 2})}},
      {"linear accumulates in f32",
       {f16({2048, 1, 1}), f16({1, 1, 1})},
       [](In x) -> Outputs { return {linear(x[0], reshape(x[1], {1, 3}))}; },
       {f16({2050})}},
      {"linear keeps the digits of f32",
       {f32({1 + 0x1p-12, -1}), f16({1, 1})},
       [](In x) -> Outputs { return {linear(x[0], reshape(x[1], {1, 2}))}; },
       {f32({0x1p-12})}},
      {"norms of constant rows",
       {f32({0, 0, 3, 3}, {2, 2})},
       [](In x) -> Outputs { return {layer_norm(x[0]), rms_norm(x[0])}; },
       {f32({0, 0, 0, 0}, {2, 2}), f32({0, 0, 1, 1}, {2, 2})}},
      {"layer_norm centres before it squares",
       {f32({1e6 - 1, 1e6 + 1})},
       [](In x) -> Outputs { return {layer_norm(x[0], {}, {}, {.epsilon = 0})}; },
       {f32({-1, 1})}},
      {"norms keep NaN in its row",
       {f32({nan, 1, -2, 2}, {2, 2})},
       [](In x) -> Outputs {
         return {layer_norm(x[0], {}, {}, {.epsilon = 0}), rms_norm(x[0], {}, {.epsilon = 0})};
       },
       {f32({nan, nan, -1, 1}, {2, 2}), f32({nan, nan, -1, 1}, {2, 2})}},

      {"cross_entropy of extremes",
       {f32({1e30, -inf, 0, 1e30, -inf, 0, 1e30, -inf, 0}, {3, 3}), i32({0, 1, 2})},
       [](In x) -> Outputs { return {cross_entropy(x[0], x[1])}; },
       {f32({0, inf, 1e30})}},
      {"labels out of range",
       {f32({0, 0, 0, 0, 0, 0}, {3, 2}), i32({-1, 2, 1})},
       [](In x) -> Outputs {
         return {cross_entropy(x[0], x[1]), cross_entropy(x[0], x[1], x[1] == 1),
                 slope(cross_entropy(x[0], x[1], x[1] == 1), x[0])};
       },
       {f32({nan, nan, 0.69314718}), f32({0, 0, 0.69314718}),
        f32({0, 0, 0, 0, 0.5, -0.5}, {3, 2})}},

      {"a query that sees no key",
       {heads({1, 1}), heads({0, 0}), heads({2, 4}), bools({0, 0, 1, 1}, {2, 2})},
       [](In x) -> Outputs {
         Tensor y = attention(x[0], x[1], x[2], {.mask = x[3]});
         return {y, slope(y, x[0]), slope(y, x[1]), slope(y, x[2])};
       },
       {heads({0, 3}), heads({0, 0}), heads({-0.5, 0.5}), heads({0.5, 0.5})}},
      {"causal queries end at the last key",
       {heads({0, 0, 0}), heads({0, 0}), heads({2, 4})},
       [](In x) -> Outputs { return {attention(x[0], x[1], x[2], {.causal = true})}; },
       {heads({0, 2, 3})}},
      {"a finite mask on every key",
       {heads({0}), heads({0, 0}), heads({2, 4}), f32({-1e30, -1e30})},
       [](In x) -> Outputs {
         Tensor y = attention(x[0], x[1], x[2], {.mask = x[3]});
         return {y, slope(y, x[2])};
       },
       {heads({3}), heads({0.5, 0.5})}},
      {"the lowest float as a mask",
       {heads({1, 1, 1, 1}), heads({1, 3}), heads({2, 4}),
        f32({-FLT_MAX, -FLT_MAX, -inf, -FLT_MAX, -FLT_MAX, 0, -0x1.fffffcp127, -FLT_MAX}, {4, 2})},
       [](In x) -> Outputs {
         Tensor y = attention(x[0], x[1], x[2], {.mask = x[3]});
         return {y, slope(y, x[2]), attention(x[0], x[1], x[2], {.causal = true, .mask = x[3]})};
       },
       {heads({3, 4, 4, 2}), heads({1.5, 2.5}), heads({0, 0, 2, 2})}},
      {"a window holds the query's own key",
       {heads({0, 0, 0}), heads({0, 0, 0}), heads({2, 4, 8}), i32({0, 1, 0})},
       [](In x) -> Outputs {
         return {attention(x[0], x[1], x[2], {.causal = true, .window = 2}),
                 attention(x[0], x[1], x[2], {.causal = true, .window = 2, .first_keys = x[3]}),
                 attention(x[0], x[1], x[2], {.causal = true, .window = std::int64_t{1} << 40})};
       },
       {heads({2, 3, 6}), heads({2, 4, 6}), heads({2, 3, 14.0 / 3})}},
      {"a cap comes before the mask",
       {heads({1}), heads({1e9, -1e9}), heads({2, 4}), f32({0, 6})},
       [](In x) -> Outputs { return {attention(x[0], x[1], x[2], {.mask = x[3], .cap = 3})}; },
       {heads({3})}},
      {"a sink takes a share",
       {heads({0, 0}), heads({0}), heads({6}), f32({0})},
       [](In x) -> Outputs {
         return {attention(x[0], x[1], x[2], {.causal = true, .sinks = x[3]})};
       },
       {heads({0, 3})}},
      {"slopes favour near keys",
       {heads({0}), heads({0, 0}), heads({3, 6}), f32({0.69314718}), bools({1, 1}), i32({0})},
       [](In x) -> Outputs {
         const Tensor first = reshape(x[5], {});
         return {
             attention(x[0], x[1], x[2], {.slopes = x[3]}),
             attention(x[0], x[1], x[2], {.mask = x[4], .slopes = x[3]}),
             attention(x[0], x[1], x[2], {.causal = true, .offset = first + 7, .slopes = x[3]})};
       },
       {heads({5}), heads({5}), heads({5})}},
      {"attention of huge scores",
       {heads({1e10}), heads({-1e10, 1e10, 1}), heads({2, 4, 8})},
       [](In x) -> Outputs { return {attention(x[0], x[1], x[2])}; },
       {heads({4})}},
      {"attention keeps NaN in its query",
       {heads({nan, 1}), heads({0, 0}), heads({2, 4})},
       [](In x) -> Outputs { return {attention(x[0], x[1], x[2])}; },
       {heads({nan, 3})}},

      {"experts are picked by index",
       {f32({1, 2, 3, 4}, {2, 1, 2}), f32({1, 0, nan, nan, 0, 10}, {3, 1, 2}),
        i32({2, 0, 3, 2}, {2, 2})},
       [](In x) -> Outputs { return {expert_linear(x[0], x[1], x[2], lenient)}; },
       {f32({20, 1, 0, 40}, {2, 2, 1})}},
      {"a recurrence decays, erases and starts anew",
       {heads({1, 1, 1}), heads({1, 2, 3}), heads({0.5, 0.5, 0.5}), bools({0, 0, 1})},
       [](In x) -> Outputs {
         const RecurrenceOptions packed = {
             .decay = x[2], .state = 8 * x[0][{0, 0}], .starts = x[3]};
         const RecurrenceResult erased =
             linear_recurrence(x[0], x[0], x[1], {.probe = x[2], .erase = -x[0]});
         return {linear_recurrence(x[0], x[0], x[1], packed).outputs, erased.outputs, erased.state};
       },
       {heads({5, 4.5, 3}), heads({1, 2.5, 4.25}), heads({4.25})}},
      {"a short convolution stops at the start of an example",
       {f32({1, 2, 3, 4, 5, 6}, {1, 6, 1}), f32({100, 10, 1}, {3, 1}), bools({0, 1, 0, 0}, {1, 4})},
       [](In x) -> Outputs { return {short_convolution(x[0], x[1], x[2])}; },
       {f32({123, 4, 45, 456}, {1, 4, 1})}},

      {"max_pool",
       {f32({1, nan, -inf, -inf, 5, 5}, {1, 1, 6})},
       [](In x) -> Outputs { return {max_pool(x[0], 2), slope(max_pool(x[0], 2), x[0])}; },
       {f32({nan, -inf, 5}, {1, 1, 3}), f32({0, 1, 1, 0, 1, 0}, {1, 1, 6})}},
      {"max_pool ties in row-major order",
       {f32({0, 7, 7, 7}, {1, 1, 2, 2})},
       [](In x) -> Outputs { return {slope(max_pool(x[0], 2), x[0])}; },
       {f32({0, 1, 0, 0}, {1, 1, 2, 2})}},
      {"padding in pools",
       {f32({-inf, -4}, {1, 1, 2})},
       [](In x) -> Outputs {
         Tensor y = max_pool(x[0], 2, {.padding = 1});
         return {y, slope(y, x[0]), average_pool(x[0], 2, {.padding = 1})};
       },
       {f32({-inf, -4}, {1, 1, 2}), f32({1, 1}, {1, 1, 2}), f32({-inf, -2}, {1, 1, 2})}},
      {"convolution keeps NaN in its windows",
       {f32({nan, 1, 2, inf}, {1, 1, 4}), f32({1, 1}, {1, 1, 2})},
       [](In x) -> Outputs { return {convolution(x[0], x[1])}; },
       {f32({nan, 3, inf}, {1, 1, 3})}},
  };
}

}  // namespace einloom::testing

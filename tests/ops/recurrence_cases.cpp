// Cases of recurrences, on queries and keys [b t g k] and values [b t h v], and of the short
// convolutions before them. A chunk of the cpu device has 32 tokens.
#include "ops/cases.h"
#include "ops/short_convolution.h"

namespace einloom::testing {
namespace {

Sample fading(Shape shape) { return reals(std::move(shape), 0.5, 1); }
Sample small(Shape shape) { return reals(std::move(shape), -0.3, 0.3); }

Outputs recurred(In x, const RecurrenceOptions& options) {
  const RecurrenceResult result = linear_recurrence(x[0], x[1], x[2], options);
  return {result.outputs, result.state};
}

}  // namespace

Cases recurrence_cases() {
  return {
      {"recurrence without a decay",
       {reals({2, 3, 2, 4}), reals({2, 3, 2, 4}), reals({2, 3, 2, 5})},
       [](In x) { return recurred(x, {}); }},
      {"recurrence of single elements",
       {reals({1, 1, 1, 1}), reals({1, 1, 1, 1}), reals({1, 1, 1, 1}), fading({}), reals({})},
       [](In x) { return recurred(x, {.decay = x[3], .state = x[4]}); }},
      {"recurrence of no tokens",
       {reals({2, 0, 2, 4}), reals({2, 0, 2, 4}), reals({2, 0, 2, 3}), reals({2, 2, 3, 4})},
       [](In x) { return recurred(x, {.state = x[3]}); }},
      {"recurrence with a decay for each channel",
       {reals({1, 6, 2, 19}), reals({1, 6, 2, 19}), reals({1, 6, 2, 11}), fading({6, 2, 19}),
        reals({2, 11, 19})},
       [](In x) { return recurred(x, {.decay = x[3], .state = x[4]}); }},
      {"recurrence of Mamba 2",
       {reals({1, 34, 1, 16}), reals({1, 34, 1, 16}), reals({1, 34, 6, 17}), fading({34, 6, 1})},
       [](In x) { return linear_recurrence(x[0], x[1], x[2], {.decay = x[3]}).outputs; }},
      {"recurrence of Mamba 1",
       {reals({2, 5, 2, 18}), reals({2, 5, 2, 18}), reals({2, 5, 6, 1}), positives({2, 5, 6, 1}),
        reals({6, 18}, -2, 0), flags({5})},
       [](In x) { return recurred(x, {.decay = x[3], .rates = x[4], .starts = x[5]}); }},
      {"recurrence of Mamba 1 in several chunks",
       {reals({1, 33, 1, 4}), reals({1, 33, 1, 4}), reals({1, 33, 3, 1}), positives({33, 3, 1}),
        reals({3, 4}, -0.3, 0), reals({3, 1, 4})},
       [](In x) { return recurred(x, {.decay = x[3], .rates = x[4], .state = x[5]}); }},
      {"recurrence of the delta rule",
       {reals({1, 35, 2, 9}), small({1, 35, 2, 9}), reals({1, 35, 2, 9}), fading({35, 2, 1}),
        fading({35, 2, 1})},
       [](In x) {
         return recurred(x, {.decay = x[3], .probe = x[3] * x[1], .erase = -x[4] * x[1]});
       }},
      {"recurrence of packed examples",
       {reals({2, 7, 1, 17}), reals({2, 7, 1, 17}), reals({2, 7, 2, 9}), fading({2, 7, 2, 17}),
        small({2, 7, 2, 17}), small({2, 7, 2, 17}), reals({2, 2, 9, 17}), integers({2, 7}, 0, 3)},
       [](In x) {
         return recurred(
             x, {.decay = x[3], .probe = x[4], .erase = x[5], .state = x[6], .starts = x[7] == 0});
       }},
      {"recurrence with decays that underflow",
       {reals({1, 9, 1, 4}), reals({1, 9, 1, 4}), reals({1, 9, 1, 3}), reals({9, 1, 4}, -3, 6)},
       [](In x) { return recurred(x, {.decay = exp(-exp(x[3]))}); }},
      {"recurrence of views",
       {reals({4, 2, 3, 1}), reals({1, 2, 3, 8}), reals({1, 1, 2, 5})},
       [](In x) {
         return linear_recurrence(permute(x[0], {3, 2, 1, 0}),
                                  slice(permute(x[1], {0, 2, 1, 3}), 3, {4, 8}),
                                  expand(flip(x[2], 2), {1, 3, 2, 5}))
             .outputs;
       }},

      {"short convolution",
       {reals({2, 9, 5}), reals({4, 5})},
       [](In x) { return short_convolution(x[0], x[1], {}); }},
      {"short convolution of packed examples",
       {reals({2, 12, 3}), reals({4, 3}), integers({2, 9}, 0, 2)},
       [](In x) { return short_convolution(x[0], x[1], x[2] == 0); }},
  };
}

}  // namespace einloom::testing

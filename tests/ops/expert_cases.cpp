// Cases of experts, on rows [t u|1 k], weights [e n k] and indices [t u].
#include "ops/cases.h"
#include "ops/primitives.h"

namespace einloom::testing {
namespace {

Tensor routed(In x) { return expert_linear(x[0], x[1], x[2], lenient); }

}  // namespace

Cases expert_cases() {
  return {
      {"experts that share a row",
       {reals({9, 1, 19}), reals({4, 7, 19}), integers({9, 3}, 0, 3)},
       routed},
      {"experts with rows of their own",
       {reals({2, 5, 3, 6}), reals({4, 21, 6}), integers({2, 5, 3}, 0, 3)},
       routed},
      {"experts of one token", {reals({1, 8}), reals({9, 5, 8}), integers({2}, 0, 8)}, routed},
      {"experts out of range",
       {reals({11, 1, 5}), reals({3, 4, 5}), integers({11, 2}, -2, 4)},
       routed},
      {"experts of single elements",
       {reals({3, 1, 1}), reals({1, 1, 1}), integers({3, 1}, 0, 0)},
       routed},
      {"experts of no tokens",
       {reals({0, 1, 5}), reals({3, 4, 5}), integers({0, 2}, 0, 2)},
       routed},
      {"experts of which one gets all the rows",
       {reals({310, 1, 9}), reals({3, 5, 9}), integers({310, 2}, 1, 1)},
       routed},
      {"experts with wide results",
       {reals({12, 1, 20}), reals({2, 530, 20}), integers({12, 2}, 0, 1)},
       routed},
      {"experts of views",
       {reals({6, 2, 7}), reals({5, 6, 3}), integers({4, 7}, 0, 2)},
       [](In x) {
         return expert_linear(permute(x[0], {2, 1, 0}), permute(x[1], {2, 0, 1}),
                              transposed(x[2][Slice{.step = 2}]));
       }},
      {"experts in f16",
       {reals({5, 1, 16}).as(DType::f16), reals({3, 4, 16}).as(DType::f16), integers({5, 2}, 0, 2)},
       routed},
      {"experts behind a router",
       {reals({7, 6}), reals({5, 4, 6}), distinct({7, 5})},
       [](In x) {
         const Sorted chosen = top_k(softmax(x[2]), 2);
         Tensor y = expert_linear(reshape(x[0], {7, 1, 6}), x[1], chosen.indices);
         return sum(y * reshape(chosen.values, {7, 2, 1}), 1);
       }},
  };
}

}  // namespace einloom::testing

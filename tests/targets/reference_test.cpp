// What the oracle promises beyond the other devices.
#include <gtest/gtest.h>

#include <array>

#include "support/graphs.h"

namespace einloom::testing {
namespace {

TEST(Reference, KeepsTheDigitsOfFloat64BetweenOps) {
  const ir::Graph graph = traced([](Trace&, Tensor x) { return (x + 0.1) - 1; }, {{{}, {}}});
  EXPECT_EQ(reference::evaluate(graph, {{1}})[0], Values{(1 + 0.1) - 1});
}

// The values are from 60-digit arithmetic.
TEST(Reference, KeepsTheTailsOfTheActivations) {
  const auto at_minus_8 = [](ir::Scalar scalar) {
    return reference::evaluate_scalar(scalar, DType::f32, std::array{-8.0});
  };
  EXPECT_NEAR(at_minus_8(ir::Scalar::gelu_tanh) / -3.1077829375011e-21, 1, 1e-11);
  EXPECT_NEAR(at_minus_8(ir::Scalar::gelu_erf) / -4.9767684594174e-15, 1, 1e-11);
}

}  // namespace
}  // namespace einloom::testing

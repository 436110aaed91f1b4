// The rules' values are compared with ggml's own in tests/inspect, through captures.
#include "lift/lift.h"

#include <gtest/gtest.h>

#include <bit>

#include "passes/decompose.h"
#include "support/errors.h"
#include "targets/reference/evaluate.h"

namespace einloom::testing {
namespace {

using reference::Values;

class Lift : public ::testing::Test {
 protected:
  Tensor source(const Shape& shape, Values values, DType dtype = DType::f32) {
    inputs_.push_back(std::move(values));
    return builder_->argument({dtype, shape});
  }

  Tensor lifted(const lift::Node& node, const std::vector<Tensor>& sources) {
    return lift::lift(*builder_, node, sources);
  }

  Values values_of(Tensor result) {
    const auto declines = [](const auto&, const auto&) { return false; };
    return reference::evaluate(decompose(builder_->finish({&result, 1}), declines), inputs_)[0];
  }

 private:
  std::shared_ptr<Builder> builder_ = std::make_shared<Builder>();
  std::vector<Values> inputs_;
};

TEST_F(Lift, PermuteSaysWhereEachDimensionGoes) {
  Tensor x = source({1, 2, 1, 3}, {0, 1, 2, 3, 4, 5});
  Tensor y = lifted({"PERMUTE", {1, 2, 0, 3}, {DType::f32, {1, 1, 3, 2}}}, {x});
  EXPECT_EQ(values_of(y), (Values{0, 3, 1, 4, 2, 5}));
}

TEST_F(Lift, TransposesAndReshapes) {
  Tensor x = source({1, 1, 2, 2}, {0, 1, 2, 3});
  x = lifted({"TRANSPOSE", {}, {DType::f32, {1, 1, 2, 2}}}, {x});
  x = lifted({"RESHAPE", {}, {DType::f32, {4, 1, 1, 1}}}, {x});
  EXPECT_EQ(values_of(x), (Values{0, 2, 1, 3}));
}

TEST_F(Lift, BroadcastsByRepeatingWholeCopies) {
  Tensor y = lifted({"ADD", {}, {DType::f32, {1, 1, 1, 4}}},
                    {source({1, 1, 1, 4}, {0, 0, 0, 0}), source({1, 1, 1, 2}, {1, 2})});
  EXPECT_EQ(values_of(y), (Values{1, 2, 1, 2}));
}

TEST_F(Lift, GivesOpsThatEinloomCanDifferentiate) {
  Tensor x = source({1, 1, 1, 2}, {1, 2});
  Tensor y = lifted({"SCALE", {std::bit_cast<std::int32_t>(3.0F)}, type_of(x)}, {x});
  EXPECT_EQ(values_of(gradients(sum(lifted({"SQR", {}, type_of(x)}, {y})), {x})[0]),
            (Values{18, 36}));
}

TEST_F(Lift, NamesTheOpAndWhatDoesNotFit) {
  Tensor x = source({1, 1, 2, 3}, {});
  Tensor other = source({1, 1, 2, 4}, {});
  const auto lifting = [&](const char* op, const std::vector<Tensor>& sources) {
    return [&, op, sources] { lifted({op, {}, type_of(x)}, sources); };
  };
  EXPECT_FALSE(lift::has_rule("NEWER_OP"));
  EXPECT_TRUE(fails_with(lifting("NEWER_OP", {x}), {"no rule", "NEWER_OP"}));
  EXPECT_TRUE(fails_with(lifting("ADD", {x}), {"ADD lacks its source 1"}));
  EXPECT_TRUE(fails_with(lifting("ADD", {x, other}), {"ADD", "3", "multiple of 4"}));
  EXPECT_TRUE(fails_with(lifting("MUL_MAT", {x, other}), {"MUL_MAT: "}));
  EXPECT_TRUE(fails_with(lifting("NEG", {other}), {"[1 1 2 4], not [1 1 2 3]"}));
  EXPECT_TRUE(fails_with(lifting("GET_ROWS", {x, x}), {"integer indices"}));
}

}  // namespace
}  // namespace einloom::testing

#include <einloom/einloom.h>

#include <cmath>

#include "support/devices.h"
#include "support/errors.h"

namespace einloom::testing {
namespace {

using Values = std::vector<double>;
using ProgramTest = DeviceTest;
ON_EVERY_DEVICE(ProgramTest);

TEST_P(ProgramTest, TracesOncePerShape) {
  int traces = 0;
  Program program([&](Trace&, Tensor x) { return ++traces, sum(x * 2); }, device());
  EXPECT_EQ(program(Array({2}, {1, 2}))[0].item(), 6);
  EXPECT_EQ(program(Array({3}, {1, 2, 3}))[0].item(), 12);
  EXPECT_EQ(program(Array({2}, {5, 6}))[0].item(), 22);
  EXPECT_EQ(traces, 2);
}

TEST(Program, KeepsOnlyTheLatestShapes) {
  int traces = 0;
  Program program([&](Trace&, Tensor x) { return ++traces, sum(x); }, Device::open("reference"));
  const auto run = [&](int size) { program(Array(DType::f32, {size})); };
  for (int size = 2; size < 300; ++size) run(1), run(size);
  EXPECT_EQ(traces, 299);
  run(200);
  EXPECT_EQ(traces, 299);
  run(2);
  EXPECT_EQ(traces, 300);
}

TEST_P(ProgramTest, ReturnsInputsConstantsAndOneValueTwice) {
  Program program(
      [](Trace& t, Tensor x) {
        Tensor y = x + 1;
        return Outputs{x, y, y, t.full({2}, 7), t.arange(5, 0, -2), flip(y, 0)};
      },
      device());
  const std::vector<Array> out = program(Array({2}, {1, 2}));
  const std::vector<Values> expected = {{1, 2}, {2, 3}, {2, 3}, {7, 7}, {5, 3, 1}, {3, 2}};
  ASSERT_EQ(out.size(), expected.size());
  for (std::size_t i = 0; i < out.size(); ++i) EXPECT_EQ(out[i].values(), expected[i]) << i;
}

TEST_P(ProgramTest, CompoundAssignmentChangesOnlyItsVariable) {
  Program program(
      [](Trace&, Tensor x) {
        Tensor y = x;
        (((y += x) -= 1) *= x) /= 2;
        return Outputs{x, y};
      },
      device());
  EXPECT_EQ(program(Array({}, {3})), (std::vector{Array({}, {3}), Array({}, {7.5})}));
}

TEST_P(ProgramTest, SeesBytesAndLongsAsIntegers) {
  Program program([](Trace&, Tensor a, Tensor b) { return a + b; }, device());
  const Array bytes = Array::of(DType::u8, {2}, {3, 255});
  EXPECT_EQ(program(bytes, Array::of(DType::i64, {2}, {-5, 1000}))[0],
            Array::of(DType::i32, {2}, {-2, 1255}));
  EXPECT_TRUE(fails_with([&] { program(bytes, Array::of(DType::i64, {2}, {0, 1e10})); },
                         {"does not fit i32"}));
}

TEST_P(ProgramTest, UpdatesTakeEffectTogetherAfterTheCall) {
  Weights weights(device());
  weights.set("a", Array({3}, {1, 2, 3}));
  weights.set("b", Array({3}, {10, 20, 30}));
  weights.set("c", Array({2, 2}, {1, 2, 3, 4}));
  Program program(
      [](Trace& t) {
        Tensor a = t.state("a", {3});
        Tensor b = t.state("b", {3});
        Tensor c = t.state("c", {2, 2});
        t.update(a, b);
        t.update(b, flip(a, 0) + b);
        t.update(c, permute(c, {1, 0}) * 2);
        return a * b;
      },
      weights);
  EXPECT_EQ(program()[0].values(), (Values{10, 40, 90}));
  EXPECT_EQ(weights.get("a").values(), (Values{10, 20, 30}));
  EXPECT_EQ(weights.get("b").values(), (Values{13, 22, 31}));
  EXPECT_EQ(weights.get("c").values(), (Values{2, 6, 4, 8}));
  EXPECT_EQ(program()[0].values(), (Values{130, 440, 930}));
}

TEST_P(ProgramTest, CacheIsWrittenAtARunTimeOffset) {
  Program program(
      [](Trace& t, Tensor row, Tensor position) {
        Tensor cache = t.state("cache", {3, 2}, DType::f16);
        Tensor next = scatter(cache, reshape(position, {1, 1}), row, 0);
        t.update(cache, next);
        return Outputs{sum(cache), sum(next, 0)};
      },
      device());
  program(Array({2}, {1, 2}), Array::of(DType::i32, {}, {2}));
  const std::vector<Array> out = program(Array({2}, {10, 20}), Array::of(DType::i32, {}, {0}));
  EXPECT_EQ(out[0].item(), 3);
  EXPECT_EQ(out[1].values(), (Values{11, 22}));
}

Outputs noise(Trace& t) { return {t.uniform({4001}), t.uniform({4001}), t.normal({4001})}; }

TEST_P(ProgramTest, RandomNumbersFollowSeedStepAndStream) {
  Program program(noise, Weights(device(), {.seed = 5}));
  const std::vector<Array> first = program();
  EXPECT_NE(first[0], first[1]);
  EXPECT_NE(first[0], program()[0]);
  EXPECT_NE(first[0], Program(noise, Weights(device(), {.seed = 6}))()[0]);
  EXPECT_EQ(first[0], Program(noise, Weights(Device::open("reference"), {.seed = 5}))()[0]);

  Program moments([](Trace&, Tensor x) { return Outputs{mean(x), var(x)}; }, device());
  EXPECT_NEAR(moments(first[0])[0].item(), 0.5, 0.02);
  EXPECT_NEAR(moments(first[0])[1].item(), 1.0 / 12, 0.005);
  EXPECT_NEAR(moments(first[2])[0].item(), 0, 0.06);
  EXPECT_NEAR(moments(first[2])[1].item(), 1, 0.08);
}

TEST(Weights, FirstValuesDependOnSeedAndNameAlone) {
  const auto created = [](std::uint64_t seed, std::vector<std::string> names) {
    Weights weights(Device::open("reference"), {.seed = seed});
    Program(
        [&](Trace& t) {
          const Group block = t.group("block", 3);
          for (const std::string& name : names) t.weight(name, {100, 50}, init::he);
          return Outputs{};
        },
        weights)();
    return weights;
  };
  const Weights weights = created(1, {"up", "down"});
  EXPECT_EQ(weights.names(), (std::vector<std::string>{"block.3.down", "block.3.up"}));
  const Array up = weights.get("block.3.up");
  EXPECT_EQ(up, created(1, {"other", "up"}).get("block.3.up"));
  EXPECT_NE(up, created(2, {"up"}).get("block.3.up"));
  EXPECT_NE(up, weights.get("block.3.down"));
  double squares = 0;
  for (double value : up.values()) squares += value * value;
  EXPECT_NEAR(squares / 5000, 2.0 / 50, 0.003);
}

TEST(Weights, MismatchesAreNamed) {
  Weights weights(Device::open("reference"));
  weights.set("w", Array(DType::f16, {2, 3}));
  EXPECT_TRUE(fails_with([&] { weights.set("w", Array(DType::f32, {3})); },
                         {"\"w\" is f16[2 3]", "f32[3]"}));
  EXPECT_TRUE(fails_with([&] { weights.get("v"); }, {"no \"v\""}));
  Program program([](Trace& t) { return t.weight("w", {3, 2}, init::he); }, weights);
  EXPECT_TRUE(
      fails_with([&] { program(); }, {"program_test.cpp:", "\"w\"", "f32[3 2]", "f16[2 3]"}));
  EXPECT_TRUE(fails_with([&] { program(Array()); }, {"takes 0 tensors", "given 1"}));
}

TEST_P(ProgramTest, AWeightLargerThanMemoryIsRefused) {
  Program program([](Trace& t) { return t.weight("w", {1 << 20, 1 << 19}, init::he)[0]; },
                  device());
  EXPECT_TRUE(fails_with([&] { program(); }, {"out of memory", "2097152 MiB"}));
}

TEST(Device, UnknownNameListsTheKnownOnes) {
  EXPECT_TRUE(fails_with([] { Device::open("gpu"); }, {"\"gpu\"", "reference"}));
}

}  // namespace
}  // namespace einloom::testing

// What is particular to ggml's devices. tests/ops and tests/targets check their values.
#include <einloom/einloom.h>

#include <algorithm>

#include "ggml/ggml_devices.h"
#include "runtime/store.h"
#include "support/command.h"
#include "support/errors.h"
#include "support/samples.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

class GgmlDevice : public DeviceTest {
 protected:
  static Device strict() { return Device::open(GetParam(), {.strict = true}); }

  /// Runs `function` once for each list of inputs, and compares its results and state.
  static void expect_as_reference(const Traced<Outputs>& function,
                                  const std::vector<std::vector<Array>>& calls) {
    const Weights exact(Device::open("reference"));
    const Weights weights(strict());
    Program reference(function, exact);
    Program program(function, weights);
    for (const std::vector<Array>& inputs : calls) {
      const std::vector<Array> expected = reference(inputs);
      const std::vector<Array> actual = program(inputs);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(agrees(actual[i], expected[i], GetParam())) << "result " << i;
      }
      for (const std::string& name : exact.names()) {
        EXPECT_TRUE(agrees(weights.get(name), exact.get(name), GetParam())) << name;
      }
    }
  }
};
ON_EVERY_GGML_DEVICE(GgmlDevice);

int count(const std::string& text, const std::string& part) {
  int found = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

Array integers_of(const Shape& shape, const std::vector<double>& values) {
  return Array::of(DType::i32, shape, values);
}

Tensor sorted_in_a_group(Trace& t, Tensor x) {
  const Group group = t.group("router");
  return sort(x).values;
}

TEST_P(GgmlDevice, AFallbackShowsInTheExplanationAndStrictRefusesIt) {
  const Array x = reals({2, 5}).draw(0);
  EXPECT_EQ(count(Program(sorted_in_a_group, device()).explain({x}), "on the host: ggml's sort"),
            1);
  EXPECT_TRUE(fails_with(
      [&] { Program(sorted_in_a_group, strict())(x); },
      {"target_test.cpp:", "(router): sort: this would run on the host", "not stable", "strict"}));
}

TEST_P(GgmlDevice, MovementOfAnyRankIsOneCopyAtTheEnd) {
  const auto shuffle = [](Trace&, Tensor x) {
    return exp(id("a b c d e f -> d e f a b c", x[{Slice{1, 3}}]));
  };
  const std::string text = Program(shuffle, strict()).explain({reals({3, 2, 3, 2, 4, 5}).draw(0)});
  EXPECT_LE(count(text, "ggml_cont("), GetParam() == "ggml:CPU" ? 1 : 2) << text;  // for alignment
  EXPECT_EQ(count(text, "ggml_exp"), 1);
}

TEST_P(GgmlDevice, CopiesAnyPermutationOfEightAxes) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const std::vector<double> ranks = distinct({8}).draw(seed).values();
    std::vector<int> axes = {0, 1, 2, 3, 4, 5, 6, 7};
    std::ranges::sort(axes, {}, [&](int axis) { return ranks[axis]; });
    expect_as_reference(
        [&](Trace&, Tensor x) -> Outputs {
          const Slice odd = {1, {}, 2};
          const Slice whole;
          Tensor moved = permute(expand(x, {4, 2, 5, 2, 4, 3, 4, 5}), axes);
          Tensor sparse =
              expand(x, {4, 2, 5, 2, 4, 3, 4, 5})[{odd, whole, odd, whole, odd, whole, odd, odd}];
          return {permute(sparse, axes), moved * sum(moved, 1, {.keepdims = true})};
        },
        {{reals({4, 1, 5, 1, 4, 1, 4, 5}).draw(seed)}});
  }
}

TEST_P(GgmlDevice, NormAndScaleAreNeighboursAndNothingRepeats) {
  const auto block = [](Trace& t, Tensor x) {
    return linear(rms_norm(x, t.weight("scale", {8}, init::ones)), t.weight("w", {4, 8}, init::he),
                  t.weight("bias", {4}, init::zeros));
  };
  const std::string text = Program(block, strict()).explain({reals({2, 3, 8}).draw(0)});
  EXPECT_EQ(count(text, "t0 = ggml_rms_norm(ctx, x0"), 1) << text;
  EXPECT_EQ(count(text, "t1 = ggml_mul(ctx, t0, x"), 1) << text;
  EXPECT_EQ(count(text, "ggml_repeat") + count(text, "ggml_cont("), 0) << text;
}

TEST_P(GgmlDevice, ConvolutionAndPoolingGatherNothing) {
  const auto layers = [](Trace& t, Tensor x) {
    x = convolution(x, t.weight("dense", {6, 3, 3, 3}, init::he), {}, {.padding = 1});
    x = convolution(x, t.weight("depthwise", {6, 1, 3, 3}, init::he), {}, {.groups = 6});
    x = transposed_convolution(x, t.weight("up", {6, 2, 2, 2}, init::he), {}, {.stride = 2});
    return average_pool(max_pool(x, 2), 3);
  };
  const std::vector inputs = {reals({2, 3, 9, 8}).draw(0)};
  expect_as_reference(layers, {inputs});
  const std::string text = Program(layers, strict()).explain(inputs);
  EXPECT_EQ(count(text, "ggml_get_rows") + count(text, "ggml_repeat"), 0) << text;
}

TEST_P(GgmlDevice, MaxPoolKeepsNanAndTheEndsOfTheRange) {
  constexpr double lowest = std::numeric_limits<float>::lowest();
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Array x = Array::of(DType::f32, {1, 1, 12},
                            std::vector<double>{NAN, 1, 1, NAN, -infinity, -infinity, lowest,
                                                -infinity, infinity, -infinity, 2, -lowest});
  const std::vector<double> expected = {NAN, NAN, -infinity, lowest, infinity, -lowest};
  Program program([](Trace&, Tensor signal) { return max_pool(signal, 2); }, strict());
  EXPECT_TRUE(are_within(program(x)[0].values(), expected, 0));
}

TEST_P(GgmlDevice, ACacheIsWrittenInPlaceAndNeverOutOfRange) {
  for (DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    const auto remember = [dtype](Trace& t, Tensor fresh, Tensor places) {
      Tensor cache = t.state("cache", {2, 6, 2, 8}, dtype, init::uniform(1));
      Tensor updated = scatter(cache, reshape(places, {1, -1, 1, 1}), fresh, 1, lenient);
      t.update(cache, updated);
      return sum(updated.as(DType::f32), 1);
    };
    const Array fresh = reals({2, 3, 2, 8}).draw(0);
    expect_as_reference(remember,
                        {{fresh, integers_of({3}, {0, 1, 2})},
                         {fresh, integers_of({3}, {4, 5, 6})},
                         {fresh, integers_of({3}, {3, -1, 3})},
                         {fresh, integers_of({3}, {2147483647, -2147483648.0, 16777217})}});
    const std::string text =
        Program(remember, strict()).explain({fresh, integers_of({3}, {0, 1, 2})});
    EXPECT_EQ(count(text, "ggml_set_rows"), 1);
    EXPECT_EQ(count(text, "ggml_cont(ctx, x2)"), 0) << text;
  }
}

TEST_P(GgmlDevice, ScattersMoreIndicesThanOneChunkHolds) {
  const auto both = [](Trace&, Tensor x, Tensor places, Tensor updates) -> Outputs {
    return {scatter(x, places, updates, 0, lenient),
            scatter_reduce(x * 0, places, updates, 0, {.ignore_out_of_range = true})};
  };
  std::vector<double> updates = reals({700, 2}).draw(1).values();
  updates[5] = INFINITY;
  updates[600] = -INFINITY;
  updates[1301] = NAN;
  expect_as_reference(both, {{reals({400, 2}).draw(0), integers({700, 1}, -3, 402).draw(2),
                              Array::of(DType::f32, {700, 2}, updates)}});
}

TEST_P(GgmlDevice, UpdatesSeeTheOldValuesOfEachOther) {
  const auto rotate = [](Trace& t) {
    Tensor a = t.state("a", {3, 3}, DType::f32, init::uniform(1));
    Tensor b = t.state("b", {3, 3}, DType::f32, init::uniform(1));
    Tensor c = t.state("c", {3, 3}, DType::f32, init::uniform(1));
    t.update(a, b);
    t.update(b, permute(a, {1, 0}));
    t.update(c, c);
    return a;
  };
  expect_as_reference(rotate, {{}, {}, {}});
}

TEST_P(GgmlDevice, AddsAndComparesAllOfI32WithoutTheHost) {
  const auto integer_ops = [](Trace&, Tensor a, Tensor b) -> Outputs {
    return {
        a + b, a - b, -a, abs(b), maximum(a, b), a < b, a == b, a + 16777217, where(a < 0, a, b)};
  };
  const Array values = integers_of({10}, {-2147483648.0, -16777217, -65536, -1, 0, 65535, 16777216,
                                          16777217, 2147483646, 2147483647});
  expect_as_reference(integer_ops, {{values.reshaped({10, 1}), values}});
}

// Large enough for a GPU's tiles, with operands that f16 would flush to 0 or overflow.
TEST_P(GgmlDevice, ProductsKeepTheDigitsAndTheRangeOfF32) {
  const auto products = [](Trace&, Tensor x, Tensor weight) -> Outputs {
    Tensor y = linear(x, weight);
    return {y, gradients(sum(y) * 1e-9, {x})[0]};
  };
  for (const double size : {1e-10, 1.0, 1e12}) {
    expect_as_reference(products,
                        {{reals({70, 255}, -size, size).draw(0), reals({130, 255}).draw(1)}});
  }
}

TEST_P(GgmlDevice, AttentionOverAnF16CacheKeepsTheRangeOfItsQueries) {
  const auto attend = [](Trace&, Tensor queries, Tensor keys, Tensor values) {
    return attention(queries, keys, values, {.causal = true, .scale = 1e-7});
  };
  const Sample cache = reals({1, 32, 2, 64}).as(DType::f16);
  expect_as_reference(attend,
                      {{reals({1, 9, 2, 64}, -1e6, 1e6).draw(0), cache.draw(1), cache.draw(2)}});
}

TEST_P(GgmlDevice, OnlyTheNativePrecisionTakesKernelsThatRound) {
  const auto product = [](Trace&, Tensor x, Tensor weight) { return linear(x, weight); };
  const std::vector inputs = {reals({70, 256}).draw(0), reals({130, 256}).as(DType::f16).draw(1)};
  EXPECT_EQ(count(Program(product, device()).explain(inputs), "// rounds"), 0);
  Program program(product, Device::open(GetParam(), {.precision = ComputePrecision::native}));
  const std::string text = program.explain(inputs);
  EXPECT_EQ(count(text, "// rounds"), 1) << text;
  EXPECT_TRUE(agrees(program(inputs)[0], Program(product, Device::open("reference"))(inputs)[0],
                     row_for(GetParam(), text)));
  EXPECT_TRUE(fails_with([] { Device::open("reference", {.precision = ComputePrecision::native}); },
                         {"no native precision"}));
}

// In its native precision, the CPU rounds the other operand of a product as narrow weights are.
struct Format {
  ggml_type type;
  double share;
};

TEST_P(GgmlDevice, NarrowWeightsRoundTheOtherOperandOnlyInTheNativePrecision) {
  const Array values = reals({80, 256}).draw(0);
  const std::vector inputs = {reals({3, 256}).draw(1), integers_of({4}, {79, 0, 80, 5})};
  const auto forward = [](Trace& t, Tensor x, Tensor tokens) -> Outputs {
    Tensor table = t.weight("table", {80, 256}, init::zeros);
    return {linear(x, table), embedding(tokens, table, lenient).as(DType::f32)};
  };
  const auto backward = [](Trace& t, Tensor x, Tensor /*tokens*/) -> Outputs {
    Tensor table = t.weight("table", {80, 256}, init::zeros);
    return {gradients(sum(linear(x, table)), {x})[0],
            table[{Slice{3, 7}, Slice{5, 40}}].as(DType::f32)};
  };
  for (const auto [type, share] : {Format{GGML_TYPE_F16, 1e-3}, Format{GGML_TYPE_BF16, 1e-2},
                                   Format{GGML_TYPE_Q8_0, 2e-2}, Format{GGML_TYPE_Q4_K, 2e-2}}) {
    SCOPED_TRACE(ggml_type_name(type));
    Weights exact(Device::open("reference"));
    exact.set("table", after_encoding(values, type));
    const Weights weights(strict());
    const Weights native(
        Device::open(GetParam(), {.strict = true, .precision = ComputePrecision::native}));
    Stored stored = {{type == GGML_TYPE_F16 ? DType::f16 : DType::bf16, values.shape()}};
    if (ggml_is_quantized(type)) {
      stored = {{DType::u8, {80, static_cast<std::int64_t>(ggml_row_size(type, 256))}},
                ir::Quantized{ggml_type_name(type), values.shape()}};
    }
    Access::store(weights).create("table", stored, encoded(values, type));
    Access::store(native).create("table", stored, encoded(values, type));

    const std::vector faint = {reals({3, 256}, -1e-9, 1e-9).draw(1), inputs[1]};
    EXPECT_TRUE(
        has_values(Program(forward, weights)(faint)[0], Program(forward, exact)(faint)[0], 1e-5));
    Program program(forward, native);
    const std::vector<Array> expected = Program(forward, exact)(inputs);
    EXPECT_TRUE(has_values(program(inputs)[0], expected[0], share));
    EXPECT_TRUE(has_values(program(inputs)[1], expected[1], 1e-6));
    const std::string text = program.explain(inputs);
    EXPECT_EQ(count(text, "ggml_mul_mat(ctx, x2"), 1) << text;
    EXPECT_EQ(count(text, "ggml_get_rows(ctx, x2"), 1) << text;
    for (int i = 0; i < 2; ++i) {
      EXPECT_TRUE(has_values(Program(backward, weights)(inputs)[i],
                             Program(backward, exact)(inputs)[i], 1e-5));
    }
  }
}

TEST_P(GgmlDevice, RefusesATensorThatItsKernelsCannotIndex) {
  Program program(
      [](Trace& t) {
        return sum(t.arange(1 << 16) *
                   reshape(t.full({1 << 16}, 0.5) + t.arange(1 << 16), {-1, 1}));
      },
      device());
  EXPECT_TRUE(fails_with([&] { program(); }, {"target_test.cpp:", "4294967296", "2^31 - 1"}));
}

TEST_P(GgmlDevice, NormalizesMoreRowsThanVulkanHasWorkGroups) {
  expect_as_reference([](Trace&, Tensor x) { return rms_norm(x); },
                      {{positives({65537, 2}).draw(0)}});
}

TEST_P(GgmlDevice, MultipliesMoreRowsThanVulkanHasWorkGroups) {
  constexpr int rows = 3 << 20;
  const auto product = [&](Trace& t) {
    Tensor column = reshape(t.arange(rows).as(DType::f32), {rows, 1});
    return linear(column, t.constant(Array({2, 1}, {1, 2})))[-1];
  };
  EXPECT_EQ(Program(product, device())()[0].values(), (std::vector{rows - 1.0, 2 * (rows - 1.0)}));
}

TEST_P(GgmlDevice, LeavesTheLogCallbackOfItsHostProgramAlone) {
  const ggml_log_callback own = [](ggml_log_level, const char*, void*) {};
  int data = 0;
  ggml_log_set(own, &data);
  Program([](Trace& t) { return t.arange(3); }, device())();
  ggml_log_callback callback = nullptr;
  void* found = nullptr;
  ggml_log_get(&callback, &found);
  ggml_log_set(nullptr, nullptr);
  EXPECT_EQ(callback, own);
  EXPECT_EQ(found, &data);
}

TEST(GgmlDevices, StartWithoutAWord) {
  const Finished run = run_command({built_program("einloom"), "devices"});
  EXPECT_NE(run.out.find("ggml:CPU"), std::string::npos);
  EXPECT_EQ(run.err, "");
  EXPECT_TRUE(fails_with([] { Device::open("ggml:BLAS"); }, {"\"ggml:BLAS\"", "ggml:CPU"}));
}

// Otherwise every test of it would silently be missing.
TEST(GgmlDevices, IncludeVulkanWhereTheEnvironmentAsksForIt) {
  if (std::getenv("GGML_VK_VISIBLE_DEVICES") == nullptr) GTEST_SKIP() << "CTest sets it";
  EXPECT_EQ(std::ranges::count(Device::names(), "ggml:Vulkan0"), 1);
}

}  // namespace
}  // namespace einloom::testing

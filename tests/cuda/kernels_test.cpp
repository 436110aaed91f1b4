// The target's plans and kernels against the reference.
#include <einloom/notation.h>

#include <cmath>
#include <list>

#include "cuda/cases.h"
#include "cuda/gpus.h"
#include "lora/comparisons.h"
#include "support/conditioning.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/random_programs.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

using enum ComputePrecision;
using Kernels = GpuTest;
ON_EVERY_GPU(Kernels);

/// Programs that are all built before any runs, so that their kernels are compiled together.
class Comparisons {
 public:
  explicit Comparisons(Device device) : device_(std::move(device)) {}

  /// `file` has the weights, if they are not to be new.
  void add(std::string name, const Traced<Outputs>& function, std::vector<Array> inputs = {},
           const std::string& file = "") {
    Weights weights(device_), exact(Device::open("reference"));
    if (!file.empty()) {
      weights.load(file);
      exact.load(file);
    }
    Program program(function, weights);
    name += "\n" + program.explain(inputs);
    std::vector<Array> expected = Program(function, exact)(inputs);
    entries_.push_back({std::move(name), std::move(program), weights, exact, std::move(inputs),
                        std::move(expected)});
  }
  void add(const Case& c) { add(c.name, function_of(c, has_gradients(c)), inputs_of(c)); }

  /// `row` is one of the table of tolerances.
  void check(std::string_view row = "cuda") {
    ASSERT_FALSE(entries_.empty());
    for (Entry& entry : entries_) {
      SCOPED_TRACE(entry.name);
      const std::vector<Array> actual = entry.program(entry.inputs);
      for (std::size_t i = 0; i < actual.size(); ++i)
        EXPECT_TRUE(agrees(actual[i], entry.expected[i], row)) << "result " << i;
      for (const std::string& name : entry.exact.names())
        EXPECT_TRUE(agrees(entry.weights.get(name), entry.exact.get(name), row)) << name;
    }
  }

 private:
  struct Entry {
    std::string name;
    Program program;
    Weights weights, exact;
    std::vector<Array> inputs, expected;
  };

  Device device_;
  std::list<Entry> entries_;
};

TEST(StandIn, RunsTheOpCases) {
  HostGpu gpu;
  Comparisons comparisons(gpu.device());
  for (const Case& c : all_cases()) comparisons.add(c);
  comparisons.check();
}

TEST(StandIn, RunsRandomPrograms) {
  HostGpu gpu;
  Comparisons comparisons(gpu.device());
  for (const std::uint64_t seed : test_seeds(60)) {
    const ir::Graph graph = traced(random_program(seed));
    if (is_well_conditioned(graph, first_values(graph)))
      comparisons.add("seed " + std::to_string(seed), random_program(seed));
  }
  comparisons.check();
}

TEST(StandIn, DoesWithoutCudnnWhatThatDeclines) {
  HostGpu gpu({.has_dnn = false});
  Comparisons comparisons(gpu.device(bf16));
  for (const Case& c : precision_cases()) {
    if (c.name.find("product") == std::string::npos) comparisons.add(c);
  }
  comparisons.check("cuda in bf16");
}

TEST_P(Kernels, SpanWarpsBlocksAndPasses) {
  Comparisons comparisons(open(f32));
  for (const Case& c : kernel_cases()) comparisons.add(c);
  comparisons.add("a long sort with ties",
                  [](Trace&, Tensor x) { return sort(x, -1, {.descending = true}).indices; },
                  {integers({2, 1100}, -40, 40).as(DType::f32).draw(0)});
  comparisons.add("random numbers", [](Trace& t) { return t.uniform({3, 100}); });
  comparisons.check();
}

TEST_P(Kernels, KeepTheDigitsOfTf32) {
  Comparisons comparisons(open(tf32));
  for (const Case& c : precision_cases()) comparisons.add(c);
  comparisons.check("cuda in tf32");
}

TEST_P(Kernels, KeepTheDigitsOfBf16) {
  Comparisons comparisons(open(bf16));
  for (const Case& c : precision_cases()) comparisons.add(c);
  comparisons.check("cuda in bf16");
}

TEST(StandIn, LeavesPackedExamplesToCudnnAndWindowsToItsOwnKernels) {
  // This cuDNN does nothing, so NaN is left wherever the work is its own.
  class Idle final : public HostGpu, cuda::Routine {
    using HostGpu::routine;
    cuda::Routine* routine(const cuda::FusedAttention& /*attention*/) override { return this; }
    void enqueue(std::span<void* const> /*operands*/) override {}
  } gpu;
  const auto first_result = [&](const std::vector<double>& first_keys) {
    const auto layer = [](Trace&, Tensor x, Tensor first) {
      return attention(x, x, x, {.causal = true, .first_keys = first});
    };
    const Array x = noise({1, 9, 1, 8}, 0);
    const Array first = Array::of(DType::i32, {9}, first_keys);
    return Program(layer, gpu.device(bf16))(x, first)[0].values().back();
  };
  EXPECT_TRUE(std::isnan(first_result({0, 0, 0, 0, 4, 4, 4, 4, 4})));
  EXPECT_TRUE(std::isnan(first_result({-3, -2, -1, 0, 0, 0, 0, 0, 0})));
  EXPECT_FALSE(std::isnan(first_result({0, 0, 0, 0, 0, 0, 0, 0, 1})));
  EXPECT_FALSE(std::isnan(first_result({0, 0, 2, 2, 4, 4, 4, 4, 4}))) << "there is room for two";
}

Outputs with_stored_matrix(Trace& t, Tensor x) {
  Tensor matrix = t.weight("matrix", {3, 512}, init::zeros);
  Tensor y = dot("b [c], d [c] -> b d", x, matrix);
  return {matrix, y, gradients(sum(y * y), {x})[0]};
}

TEST_P(Kernels, DecodeEachFormatAsGgmlDoes) {
  const TemporaryFolder folder;
  Comparisons comparisons(open(f32));
  for (const char* format : {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_K", "q3_K", "q4_K", "q5_K",
                             "q6_K", "iq4_nl", "iq4_xs", "f16", "bf16"}) {
    comparisons.add(format, with_stored_matrix, {noise({2, 512}, 1)},
                    write_encoded(folder / format, {{"matrix", noise({3, 512}, 2)}}, format));
  }
  comparisons.check();
}

TEST_P(Kernels, NameTheFormatsThatTheyDecode) {
  const TemporaryFolder folder;
  Weights weights(open(f32));
  weights.load(write_encoded(folder / "base", {{"matrix", noise({3, 512}, 2)}}, "tq2_0"));
  EXPECT_TRUE(fails_with([&] { Program(with_stored_matrix, weights)(noise({2, 512}, 1)); },
                         {"kernels_test.cpp", "format tq2_0", "q4_K", "or use cpu"}));
}

}  // namespace
}  // namespace einloom::testing

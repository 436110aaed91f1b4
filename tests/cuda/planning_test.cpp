// What a step costs, as structure: its launches and its memory.
#include <gtest/gtest.h>

#include <algorithm>

#include "cuda/host/gpu.h"
#include "cuda/models.h"
#include "lora/comparisons.h"
#include "support/errors.h"
#include "support/files.h"
#include "workloads.h"

namespace einloom::testing {
namespace {

using enum ComputePrecision;

/// How often `part` occurs among the launches that `explain` lists.
int count_launches(const std::string& explanation, std::string_view part) {
  int count = 0;
  for (auto at = explanation.find(part, explanation.find("as one graph")); at != std::string::npos;
       at = explanation.find(part, at + 1)) {
    ++count;
  }
  return count;
}

class Planning : public ::testing::Test {
 protected:
  std::string explain(const std::string& name, ComputePrecision precision) {
    bench::Workload workload = bench::make_workload(name, gpu.device(precision));
    return workload.trainer.explain({workload.batches[0].inputs, workload.batches[0].labels});
  }

  HostGpu gpu{{.computes = false}};
};

TEST_F(Planning, APerceptronHasALaunchForEachStepOfItsPlan) {
  const std::string text = explain("mlp", tf32);
  EXPECT_EQ(count_launches(text, "cuBLASLt"), 8) << text;
  constexpr int steps = 21, gradients = 6;  // the norm of each takes a launch to add up its parts
  EXPECT_LE(count_launches(text, "# step"), steps + gradients) << text;
}

TEST_F(Planning, LayersShareTheirKernels) {
  const SmallModel shallow = small_transformer(2);
  Trainer(shallow.loss, Weights(gpu.device())).explain(shallow.batch);
  const std::size_t kernels = gpu.kernel_sources().size();
  const std::string text =
      Trainer(small_transformer(6).loss, Weights(gpu.device())).explain(shallow.batch);
  // Only the scalar loops that join the norms of all gradients depend on the depth.
  EXPECT_LE(gpu.kernel_sources().size(), kernels + count_launches(text, "loop [] "));
}

TEST_F(Planning, AttentionIsCudnnsOnlyInBf16) {
  const std::string narrow = explain("gpt", bf16);
  EXPECT_EQ(count_launches(narrow, "cuDNN attention"), 8) << narrow;
  EXPECT_EQ(count_launches(narrow, "cuBLASLt f32"), 0) << narrow;
  const std::string wide = explain("gpt", tf32);
  EXPECT_EQ(count_launches(wide, "cuDNN"), 0) << wide;
  EXPECT_EQ(count_launches(wide, "attention forward"), 4) << wide;
}

TEST_F(Planning, AProductAddsItsBiasOrResidual) {
  const auto layer = [](Trace& t, Tensor x) {
    Tensor matrix = t.weight("matrix", {16, 16}, init::he);
    Tensor y = dot("b [c], d [c] -> b d", x, matrix) + t.weight("bias", {16}, init::zeros);
    return x + dot("b [c], d [c] -> b d", y, matrix);
  };
  const std::string text = Program(layer, gpu.device()).explain({noise({4, 16}, 0)});
  EXPECT_EQ(count_launches(text, "# step"), 2) << text;
  EXPECT_EQ(count_launches(text, "+ bias"), 1) << text;
  EXPECT_EQ(count_launches(text, "+ matrix"), 1) << text;
}

TEST_F(Planning, IndependentLaunchesDoNotWaitForEachOther) {
  const auto three = [](Trace& t, Tensor x) {
    const auto project = [&](const char* name) {
      return dot("b [c], d [c] -> b d", x, t.weight(name, {16, 16}, init::he));
    };
    return project("q") * project("k") * project("v");
  };
  const std::string text = Program(three, gpu.device()).explain({noise({4, 16}, 0)});
  EXPECT_EQ(count_launches(text, "after []"), 3) << text;
}

TEST_F(Planning, OnlyOneQuantizedMatrixIsDecodedAtATime) {
  constexpr std::int64_t width = 1280;
  constexpr int layers = 6;
  Arrays arrays;
  for (int i = 0; i < layers; ++i) arrays[std::to_string(i)] = Array(DType::f32, {width, width});
  const TemporaryFolder folder;
  const Device device = gpu.device();
  Weights weights(device);
  weights.load(write_encoded(folder / "base.gguf", arrays, "q4_0"));
  const std::size_t stored = device.peak_memory();
  EXPECT_EQ(stored, layers * width * width / 32 * 18);

  const auto slope = [](Trace& t, Tensor x) {
    Tensor y = x;
    for (int i = 0; i < layers; ++i)
      y = tanh(
          dot("b [c], d [c] -> b d", y, t.weight(std::to_string(i), {width, width}, init::he)));
    return gradients(sum(y), {x});
  };
  Program(slope, weights).explain({noise({2, width}, 0)});
  EXPECT_LT(device.peak_memory() - stored, 2 * width * width * sizeof(float));
}

TEST(Devices, SayWhyCudaIsMissing) {
  const std::string reason = Device::why_missing("cuda");
  if (reason.empty()) GTEST_SKIP() << "this machine has a cuda device";
  EXPECT_EQ(std::ranges::count(Device::names(), "cuda"), 0);
  EXPECT_TRUE(fails_with([] { Device::open("cuda"); }, {"no cuda device", reason}));
  // The loader's messages name the library, which must load even where there is no driver.
  EXPECT_EQ(reason.find(".so"), std::string::npos) << reason;
}

TEST(Devices, RefuseAPrecisionThatTheyLack) {
  EXPECT_TRUE(fails_with([] { Device::open("reference", {.precision = bf16}); },
                         {"\"reference\" computes in f32 only", "cuda"}));
}

}  // namespace
}  // namespace einloom::testing

// What a step costs, as structure: its launches and its memory.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "cuda/host/gpu.h"
#include "cuda/launches.h"
#include "cuda/models.h"
#include "lora/comparisons.h"
#include "support/errors.h"
#include "support/files.h"
#include "targets/cuda/local_rank.h"
#include "workloads.h"

namespace einloom::testing {
namespace {

using enum ComputePrecision;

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

TEST_F(Planning, OnlyOneLayerOfExpertsIsDecodedAtATime) {
  constexpr std::int64_t experts = 16, width = 512;
  constexpr int layers = 4;
  Arrays arrays;
  for (int i = 0; i < layers; ++i)
    arrays[std::to_string(i)] = Array(DType::f32, {experts, width, width});
  const TemporaryFolder folder;
  const Device device = gpu.device(bf16);
  Weights weights(device);
  weights.load(write_encoded(folder / "base.gguf", arrays, "q8_0"));
  const std::size_t stored = device.peak_memory();

  const auto slope = [](Trace& t, Tensor x, Tensor indices) {
    Tensor y = x;
    for (int i = 0; i < layers; ++i) {
      const Tensor matrices = t.weight(std::to_string(i), {experts, width, width}, init::he);
      y = tanh(expert_linear(y, matrices, indices));
    }
    return gradients(sum(y), {x});
  };
  Program(slope, weights).explain({noise({8, 2, width}, 0), Array(DType::i32, {8, 2})});
  EXPECT_LT(device.peak_memory() - stored, 1.2 * experts * width * width * 2);
}

TEST_F(Planning, LayersAreLinearInMemoryAndTakeNoMoreLaunches) {
  using Layer = std::function<Tensor(Trace&, Tensor)>;
  const std::map<std::string, Layer> layers = {
      {"attention",
       [](Trace& t, Tensor x) {
         return attention(x, x, x,
                          {.causal = true, .first_keys = floor_divide(t.arange(x.size(1)), 9) * 9});
       }},
      {"window",
       [](Trace&, Tensor x) { return attention(x, x, x, {.causal = true, .window = 99}); }},
      {"recurrence",
       [](Trace&, Tensor x) {
         return linear_recurrence(x, x, x, {.decay = sigmoid(x), .probe = x, .erase = -x}).outputs;
       }},
      {"experts", [](Trace& t, Tensor x) {
         return expert_linear(x, t.weight("experts", {8, 64, 64}, init::he),
                              argmax(slice(x, 3, {0, 8}), 3));
       }}};
  for (const auto& [name, layer] : layers) {
    const auto loss = [&layer = layer](Trace& t, Tensor x) {
      return mean_loss(sin(layer(t, x * t.weight("gain", {64}, init::ones))));
    };
    Trainer trainer(loss, Weights(gpu.device(bf16)));
    const std::vector few = {Array(DType::f32, {1, 1000, 4, 64})};
    const std::vector many = {Array(DType::f32, {1, 16000, 4, 64})};
    const std::size_t working = trainer.memory(many).working;
    EXPECT_LT(working, 16.5 * trainer.memory(few).working) << name;
    EXPECT_LT(working, 16 * many[0].bytes().size()) << name << ": a state for each token is 64";
    EXPECT_LT(count_launches(trainer.explain(many), "# step"), 80) << name;
  }
}

TEST_F(Planning, AttentionsGradientUsesAtomicsOnlyWhereItsScoresAreTooMany) {
  const auto slopes = [](Trace&, Tensor x) {
    return gradients(sum(sin(attention(x, x, x, {.causal = true}))), {x});
  };
  const auto with_atomics = [&](std::int64_t tokens) {
    Program program(slopes, gpu.device(bf16));
    const std::string text = program.explain({Array(DType::f32, {1, tokens, 32, 8})});
    EXPECT_EQ(count_launches(text, "cuDNN attention"), 2) << text;
    return count_launches(text, "with atomics");
  };
  EXPECT_EQ(with_atomics(2048), 0);
  EXPECT_EQ(with_atomics(2049), 1);
}

TEST_F(Planning, ProgramsShareOneArena) {
  constexpr std::int64_t count = 1 << 20;
  const Device device = gpu.device();
  const std::size_t all = gpu.free_memory();
  const auto noisy = [&](std::int64_t values) {
    Program program([values](Trace& t) { return sum(t.uniform({values})); }, device);
    program.explain({});
    return program;
  };
  const Program small = noisy(count);
  {
    const Program medium = noisy(2 * count), large = noisy(3 * count);
    EXPECT_LT(device.peak_memory(), 3.1 * count * sizeof(float));
  }
  EXPECT_LT(all - gpu.free_memory(), 1.1 * count * sizeof(float));
}

TEST(LocalRank, ComesFromEachLauncherAndFromSlurmLast) {
  const auto rank_with = [](const std::map<const char*, const char*>& variables) {
    for (const auto& [name, value] : variables) setenv(name, value, 1);
    std::string rank;
    try {
      rank = std::to_string(cuda::local_rank());
    } catch (const Error& error) {
      rank = error.what();
    }
    for (const auto& [name, value] : variables) unsetenv(name);
    return rank;
  };
  EXPECT_EQ(rank_with({{"SLURM_LOCALID", "3"}}), "3");
  EXPECT_EQ(rank_with({}), "0");
  EXPECT_EQ(rank_with({{"SLURM_LOCALID", "0"}, {"MPI_LOCALRANKID", "2"}}), "2");
  EXPECT_EQ(rank_with({{"SLURM_LOCALID", "0"}, {"OMPI_COMM_WORLD_LOCAL_RANK", "11"}}), "11");
  EXPECT_EQ(rank_with({{"MPI_LOCALRANKID", "1x"}}), "MPI_LOCALRANKID is \"1x\", which is no rank");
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

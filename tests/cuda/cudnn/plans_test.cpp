// What the real cuDNN makes of our descriptions, for a card that is only described to it.
#include <cuda_runtime_api.h>
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <utility>

#include "cuda/host/gpu.h"
#include "cuda/launches.h"
#include "ops/cases.h"
#include "targets/cuda/nvidia/compiler.h"
#include "targets/cuda/nvidia/dnn.h"

namespace {

int compute_capability = 9;

}  // namespace

// The front end asks the runtime, whatever it was told of the card.
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int /*device*/) {
  *prop = {};
  prop->major = compute_capability;
  return cudaSuccess;
}

namespace einloom::testing {
namespace {

using enum ComputePrecision;

/// The stand-in, with cuDNN's own plans. Its sizes are an H100's, from NVIDIA's data sheet.
class DescribedCard final : public HostGpu {
 public:
  explicit DescribedCard(int major = 9)
      : HostGpu({.computes = false}),
        description_(fmt::format(R"({{
        "deviceVer": {}00, "deviceName": "a described card", "driverVer": 13000,
        "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32,
        "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
        "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "regsPerBlock": 65536,
        "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxBlockSize": [1024, 1024, 64],
        "maxGridSize": [2147483647, 65535, 65535], "totalGlobalMem": 85029158912,
        "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "l2CacheSize": 52428800,
        "supportCoopLaunch": 1, "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0}})",
                                 major)) {
    compute_capability = major;
  }

  using HostGpu::routine;
  cuda::Routine* routine(const cuda::Convolution& convolution) override {
    cuda::Routine* routine = plan(convolution);
    ++(routine != nullptr ? convolutions : declined);
    return routine;
  }
  cuda::Routine* routine(const cuda::FusedAttention& attention) override {
    cuda::Routine* routine = plan(attention);
    if (routine != nullptr) workspace = std::max(workspace, routine->workspace_bytes());
    return routine;
  }

  int convolutions = 0, declined = 0;
  std::size_t workspace = 0;  // the largest of an attention

 private:
  cuda::Routine* plan(const auto& work) {
    return plans_.emplace_back(make_routine(cuda::DnnDevice{.description = description_}, work))
        .get();
  }

  cuda::Compiler compiler_{"sm_90", ""};  // as on a card, it loads NVRTC's builtins
  std::string description_;
  std::list<std::unique_ptr<cuda::Routine>> plans_;
};

TEST(Cudnn, TakesTheConvolutionsOfTheOpCasesOnTensorCores) {
  for (const ComputePrecision precision : {tf32, bf16}) {
    DescribedCard card;
    for (const Case& c : all_cases()) {
      if (c.name.find("convolution") == std::string::npos) continue;
      Program(function_of(c, has_gradients(c)), card.device(precision)).explain(inputs_of(c));
      EXPECT_EQ(std::exchange(card.declined, 0), 0) << c.name;
    }
    EXPECT_GT(card.convolutions, 50);
  }
}

TEST(Cudnn, LeavesAWeightsGradientInF32ToAProductWhereOnlyItsLastResortsRepeat) {
  DescribedCard card;
  const auto launches = [&](ComputePrecision precision, std::int64_t groups) {
    const auto slopes = [groups](Trace&, Tensor x, Tensor w) {
      return gradients(sum(sin(convolution(x, w, {}, {.padding = 1, .groups = groups}))), {x, w});
    };
    return Program(slopes, card.device(precision))
        .explain({Array(DType::f32, {32, 64, 56, 56}), Array(DType::f32, {64, 64 / groups, 3, 3})});
  };
  const std::string dense = launches(f32, 1);
  EXPECT_EQ(count_launches(dense, "cuDNN"), 2) << dense;
  EXPECT_EQ(count_launches(dense, "cuBLASLt"), 1) << dense;
  EXPECT_EQ(count_launches(launches(f32, 64), "cuDNN"), 3);
  EXPECT_EQ(count_launches(launches(tf32, 1), "cuDNN"), 3);
}

/// Of both passes, with 32 heads of 64 channels that share 8.
std::string attention_launches(DescribedCard& card, std::int64_t rows, std::int64_t tokens,
                               bool packs) {
  const auto slopes = [packs](Trace&, Tensor q, Tensor k, Tensor first) {
    const AttentionOptions options = {.causal = true, .first_keys = packs ? first : Tensor()};
    return gradients(sum(sin(attention(q, k, -k, options))), {q, k});
  };
  return Program(slopes, card.device(bf16))
      .explain({Array(DType::f32, {rows, tokens, 32, 64}), Array(DType::f32, {rows, tokens, 8, 64}),
                Array(DType::i32, {rows, tokens})});
}

constexpr std::size_t bytes_of_a_query = 32 * 64 * sizeof(float);

TEST(Cudnn, TakesTheLargestAttentionThatRepeatsItsBits) {
  DescribedCard card;
  const std::string text = attention_launches(card, 1, 2048, false);
  EXPECT_EQ(count_launches(text, "cuDNN attention"), 2) << text;
  EXPECT_EQ(count_launches(text, "with atomics"), 0) << text;
}

TEST(Cudnn, TakesLongAttentionInLinearMemory) {
  DescribedCard card;
  const std::string text = attention_launches(card, 1, 8192, false);
  EXPECT_EQ(count_launches(text, "cuDNN attention"), 2) << text;
  EXPECT_LT(card.workspace, 2.1 * 8192 * bytes_of_a_query);
}

TEST(Cudnn, TakesPackedRowsInLinearMemory) {
  DescribedCard card;
  const std::string text = attention_launches(card, 4, 2048, true);
  EXPECT_EQ(count_launches(text, "cuDNN attention"), 2) << text;
  EXPECT_LT(card.workspace, 3.1 * 4 * 2048 * bytes_of_a_query);
}

TEST(Cudnn, IsNotGivenTheRoomOfARowForEachPackedSequenceOnAmpere) {
  DescribedCard card(8);
  const std::string text = attention_launches(card, 1, 2048, true);
  EXPECT_EQ(count_launches(text, "key_gradients [1 2048 32 64], which cuDNN declines"), 1) << text;
  EXPECT_LT(card.workspace, 2048 * bytes_of_a_query);
}

}  // namespace
}  // namespace einloom::testing
